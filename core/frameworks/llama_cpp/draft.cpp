// Speculative decoding, as in common/speculative.cpp and the server's load_model.
#include <algorithm>

#include "base/text.h"
#include "engines/ggml_placement.h"
#include "frameworks/gguf_lookup.h"
#include "frameworks/llama_cpp/llama_cpp.h"

namespace willfit {
namespace {

constexpr int64_t most_draft_layers = 1 << 30;
constexpr int64_t usual_guesses = 3;

std::optional<GgufName> read_draft_name(Reader& reader) {
  const Named repository =
      find_option(reader, {"spec_draft_hf hfd hfrd hf_repo_draft", "LLAMA_ARG_SPEC_DRAFT_HF_REPO"});
  const Named file = find_option(reader, {"spec_draft_model md model_draft", "LLAMA_ARG_SPEC_DRAFT_MODEL"});
  const std::string path = reader.settings.spelling(file.name);
  if (reader.settings.has(repository.name)) {
    return GgufName{.setting = repository, .repository = reader.settings.spelling(repository.name), .path = path};
  }
  return path.empty() ? std::nullopt : std::optional(parse_gguf_name(path, file, reader.sources));
}

Placement place_draft(Reader& reader, const LlamaCppHabits& habits, const GgmlJob& job, const GgmlModel& model,
                      std::vector<double> shares) {
  const Named setting =
      find_option(reader, {"spec_draft_ngl ngld gpu_layers_draft n_gpu_layers_draft", "LLAMA_ARG_N_GPU_LAYERS_DRAFT"});
  const std::string written = reader.settings.spelling(setting.name);
  const int64_t given =
      has_word("all auto", written) ? -1 : reader.settings.count(setting.name, -2, most_draft_layers).value_or(-1);
  const int64_t layers = given >= 0 ? given : habits.offloads_all ? most_draft_layers : 0;

  const Named devices = find_option(reader, {"spec_draft_device devd device_draft"});
  if (const auto named = read_device_list(reader, devices)) {
    for (size_t i = 0; i < shares.size(); ++i) {
      if (std::ranges::count(*named, job.card_indices[i]) == 0) shares[i] = 0;
    }
    if (std::ranges::count(shares, 0.0) == std::ssize(shares)) {
      if (!named->empty()) reader.out.unmodelled.emplace_back("the draft on a card that the main model does not use");
      return {.layers = std::vector<Backend>(model.layers.size() + 1, on_host)};
    }
  }
  return place_layers(model, job.run.code, layers, shares);
}

// Such a layer is shaped like the model's last one that attends, and lies with the head.
GgmlDraft own_layer_as_draft(const GgmlJob& job) {
  GgmlDraft draft{.model = job.model, .borrows_ends = true};
  const auto& layers = job.model.layers;
  const auto attends = std::ranges::find_if(layers.rbegin(), layers.rend(), &GgmlLayer::key_width);
  draft.model.layers = {attends == layers.rend() ? layers.back() : *attends};
  draft.model.projector_bytes = 0;
  draft.placement = {.cards = job.placement.cards, .layers = std::vector<Backend>(2, job.placement.layers.back())};
  return draft;
}

}  // namespace

std::shared_ptr<const GgmlDraft> read_llama_draft(Reader& reader, const LlamaCppHabits& habits,
                                                  const std::vector<double>& shares, GgmlJob& job) {
  Settings& settings = reader.settings;
  const auto kinds = split(settings.spelling(find_option(reader, {"spec_type", "LLAMA_ARG_SPEC_TYPE"}).name), ",");
  const auto has_kind = [&](std::string_view names) {
    return std::ranges::any_of(kinds, [&](const std::string& kind) { return has_word(names, kind); });
  };
  const bool reads_hidden_states = has_kind("draft-mtp draft-eagle3 draft-dflash draft-dspark");
  if (reads_hidden_states) {
    const Named guesses = find_option(reader, {"spec_draft_n_max", "LLAMA_ARG_SPEC_DRAFT_N_MAX"});
    job.run.states_of_sequence = 1 + settings.count(guesses.name, 0, 1024).value_or(usual_guesses);
  }

  GgmlDraft draft;
  if (const auto name = read_draft_name(reader)) {
    // A head that reads the main model's states is named after that model, so only its file tells its size.
    auto model = find_second_gguf_model(reader, *name, !reads_hidden_states);
    if (!model) {
      reader.out.unmodelled.push_back(text("the draft {}{}, which is not here", name->repository, name->path));
      return nullptr;
    }
    draft.model = std::move(*model);
    draft.placement = place_draft(reader, habits, job, draft.model, shares);
    job.is_stand_in = job.is_stand_in || !draft.model.has_known_graph();
  } else if (has_kind("draft-mtp")) {
    draft = own_layer_as_draft(job);
    job.is_stand_in = true;
    reader.assume("The layer for multi-token prediction is sized as the model's last layer that attends.");
  } else {
    return nullptr;
  }
  const auto cache_type = [&](const EngineOption& option) {
    return &read_cache_type(reader, find_option(reader, option));
  };
  draft.key_type = cache_type({"spec_draft_type_k ctkd cache_type_k_draft", "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K"});
  draft.value_type = cache_type({"spec_draft_type_v ctvd cache_type_v_draft", "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V"});
  draft.has_one_context = habits.drafts_in_one_context;
  if (!draft.has_one_context) {
    draft.context = settings.count(find_option(reader, {"ctx_size_draft cd"}).name, 0, 1 << 24).value_or(0);
  }
  return std::make_shared<const GgmlDraft>(std::move(draft));
}

}  // namespace willfit
