// unsloth's models/loader.py and mapper.py: a hub id is swapped for one of Unsloth's own uploads.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "frameworks/model_support.h"
#include "frameworks/unsloth/unsloth.h"
#include "models/families.h"
#include "models/packing.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

constexpr std::string_view plain_ending = "-bnb-4bit";
constexpr std::string_view dynamic_ending = "-unsloth-bnb-4bit";

// Uploads that leave some layers in 16 bits, by the start of their names.
struct Dynamic {
  Version since;
  std::string_view names;
};
constexpr std::array dynamic_uploads{
    Dynamic{{2024, 12}, "qwen2-vl"},
    Dynamic{{2025, 1}, "phi-4"},
    Dynamic{{2025, 2},
            "deepseek-r1-distill-llama-8b deepseek-r1-distill-qwen-1 deepseek-r1-distill-qwen-7b llama-3.1-8b "
            "llama-3.2 meta-llama-3.1-8b mistral-small "
            "qwen2.5-0.5b qwen2.5-1.5b qwen2.5-14b qwen2.5-3b qwen2.5-7b qwen2.5-vl"},
    Dynamic{{2025, 3}, "devstral gemma-3 magistral medgemma mixtral-8x7b qwen3 qwq-32b"},
    Dynamic{{2026, 1}, "llama-3.3"},
};

// Unsloth's names, and a known model of the same shapes.
constexpr auto other_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"meta-llama-3.1-8b", "Llama-3.1-8B"},
    {"meta-llama-3.1-70b", "Llama-3.1-70B"},
    {"llama-3-8b", "Meta-Llama-3-8B"},
    {"llama-3-70b", "Meta-Llama-3-70B"},
    {"llama-2-7b", "Llama-2-7b-hf"},
    {"llama-2-13b", "Llama-2-13b-hf"},
    {"mistral-7b-v0.3", "Mistral-7B-Instruct-v0.3"},
    {"mistral-nemo", "Mistral-Nemo-Instruct-2407"},
    {"tinyllama", "TinyLlama-1.1B-Chat-v1.0"},
    {"zephyr-sft", "Mistral-7B-v0.1"},
});

std::string bare_name(const std::string& name) {
  std::string bare = lower(name.substr(name.rfind('/') + 1));
  for (const std::string_view ending : {dynamic_ending, plain_ending}) {
    if (bare.ends_with(ending)) bare.resize(bare.size() - ending.size());
  }
  return bare;
}

std::optional<FoundModel> try_model(const std::string& name, const std::string& where, Sources& sources) {
  try {
    return find_model(name, where, sources);
  } catch (const BadInput&) {
    return std::nullopt;
  }
}

// The name itself, or else the model that an upload was made from, or its sibling for chat.
FoundModel find_original(const std::string& name, const std::string& where, Reader& reader) {
  if (!lower(name).starts_with("unsloth/")) return find_model(name, where, reader.sources);
  if (auto config = reader.sources.local_model(name)) return {name, *config};
  std::string bare = bare_name(name);
  for (const auto& [start, known] : other_names) {
    if (bare.starts_with(start)) bare = lower(known);
  }
  for (const std::string_view ending : {"-base", "-pt"}) {
    if (bare.ends_with(ending)) bare.resize(bare.size() - ending.size());
  }
  const std::vector<std::string> known = reader.sources.known_models();
  for (const std::string& candidate : {bare, bare + "-instruct", bare + "-it"}) {
    const auto match = std::ranges::find(known, candidate, bare_name);
    if (match != known.end()) return find_model(*match, where, reader.sources);
  }
  return find_model(name, where, reader.sources);
}

bool loads_dynamic_upload(const Reader& reader, const std::string& name) {
  if (lower(name).ends_with(plain_ending)) return lower(name).ends_with(dynamic_ending);
  if (std::ranges::count(name, '/') > 1 || name.starts_with('.') || name.ends_with(".json")) return false;
  const std::string bare = bare_name(name);
  return std::ranges::any_of(dynamic_uploads, [&](const Dynamic& row) {
    return reader.version("unsloth") >= row.since &&
           std::ranges::any_of(split(row.names, " "),
                               [&](const std::string& start) { return bare.starts_with(start); });
  });
}

void read_dynamic_upload(Reader& reader, const std::string& name, const Named& setting, Quantization& quantization) {
  const size_t length = bare_name(name).size();
  const std::string upload = text("unsloth/{}{}", name.substr(name.rfind('/') + 1, length), dynamic_ending);
  if (lower(upload) != lower(name)) {
    report_rewrite(
        reader, setting, text("Unsloth loads {} in place of {}. It leaves some layers in 16 bits.", upload, name),
        text("For the smaller plain one, name unsloth/{}{}.", name.substr(name.rfind('/') + 1, length), plain_ending));
  }
  const auto found = try_model(upload, setting.where, reader.sources);
  quantization.checkpoint = found ? read_packing(ModelConfig(found->config.content, found->config.name)) : nullptr;
  if (quantization.checkpoint) return;
  if (reader.job.architecture.vision) quantization.skipped = {"visual", "vision_tower"};
  // A judgement. Before training, Unsloth's notebooks held a tenth to a third of those weights more than plain ones
  // would.
  reader.job.loading.share_maybe_unpacked = 0.2;
  reader.assume(
      text("The config of {} could not be had, so the range allows for a fifth of its layers in 16 bits.", upload));
}

void read_dtype(Reader& reader) {
  const Named setting = reader.out.names.dtype = reader.settings.named("dtype");
  const auto given = reader.settings.choice(setting.name, "auto bfloat16 float16 float32");
  const bool has_bfloat16 = reader.out.gpu.compute_capability >= 80;
  DType& dtype = reader.job.loading.dtype;
  dtype = has_bfloat16 && given != "float16" ? DType::bfloat16 : DType::float16;
  if (given == "float32") dtype = DType::float32;
  if (given == "bfloat16" && !has_bfloat16) {
    report_rewrite(reader, setting, "This card has no bfloat16, so Unsloth loads float16.", "Leave dtype unset.");
  }
}

Architecture read_shapes(const FoundModel& found) {
  const auto* entries = found.config.content.get<Value::Map>();
  if (!entries) throw BadInput("a model's config must be a JSON object", found.config.name);
  Value::Map config = *entries;
  const ModelConfig keys(found.config.content, found.config.name);
  // Its uploads of these split the fused projections.
  if (keys.word("model_type", "") == "phi3" && !bare_name(found.name).starts_with("phi-4-mini")) {
    config.push_back({"model_type", "llama"});
  }
  const Value changed(config);
  return read_architecture(ModelConfig(changed, found.config.name));
}

void read_upload(Reader& reader, const std::string& name, const Named& setting) {
  Settings& settings = reader.settings;
  Loading& loading = reader.job.loading;
  const bool eight = settings.flag("load_in_8bit").value_or(false);
  const bool is_whole =
      settings.flag("full_finetuning").value_or(false) || settings.flag("load_in_16bit").value_or(false);
  const bool four = settings.flag("load_in_4bit").value_or(true) && !eight;
  const bool is_exact = settings.flag("use_exact_model_name").value_or(false);
  reader.out.names.quantization = settings.named(eight ? "load_in_8bit" : "load_in_4bit");
  const TrainerHabits trainer = trainer_habits(reader.out.stack, reader.job.architecture.type);
  auto& packing = reader.job.architecture.packing;
  const bool packs = !is_whole && (four || eight);
  // Its own uploads stand in for one of bitsandbytes, and in 4 bits for gpt-oss.
  const auto stored = packing && packing->method == "bitsandbytes" ? packing : nullptr;
  if (stored || (packing && packing->method == "mxfp4" && packs)) packing = nullptr;
  if (packing) {
    TrainerHabits own = trainer;
    own.unpacks_checkpoints = packing->method == "mxfp4";
    read_checkpoint(reader, own);
  }
  if (!packs || packing) return;
  Quantization quantization = trainer.quantization;
  quantization.splits_experts = quantization.covers_fused_experts = four && reader.job.architecture.type == "gpt_oss";
  quantization.bits = four ? 4 : 8;
  quantization.double_quantization = true;
  quantization.compute_dtype = loading.dtype;
  quantization.unpacks_to_input_dtype = true;
  const bool is_dynamic = four && !is_exact && loads_dynamic_upload(reader, name);
  quantization.comes_packed = four && (is_dynamic || lower(name).starts_with("unsloth/"));
  if (stored) {
    quantization.checkpoint = stored;
    quantization.comes_packed = true;
  } else if (quantization.splits_experts) {
    quantization.comes_packed = true;
    reader.assume("Unsloth loads its own 4-bit upload of gpt-oss, in which every expert is a linear of bitsandbytes.");
  } else if (is_dynamic) {
    read_dynamic_upload(reader, name, setting, quantization);
  }
  loading.quantization = quantization;
}

}  // namespace

void read_unsloth_model(Reader& reader) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("model_name model_name_or_path");
  const bool is_replaced = !reader.request.model.empty();
  if (is_replaced) settings.skip(setting.name);
  const std::string name = is_replaced ? reader.request.model : settings.word(setting.name).value_or("");
  if (name.empty()) {
    reader.need(setting.name, "OWNER/MODEL");
    return;
  }
  const FoundModel found = find_original(name, is_replaced ? "--model" : setting.where, reader);
  reader.out.model = found.name;
  reader.adapter = found.adapter;
  reader.job.architecture = read_shapes(found);
  settle_model_support(reader, found);
  if (lower(found.name) != lower(name) && lower(name).starts_with("unsloth/")) {
    reader.assume(text("{} has the shapes of {}.", name, found.name));
  }
  read_dtype(reader);
  reader.job.loading.place = Loading::Place::card;
  read_upload(reader, name, setting);
}

}  // namespace willfit
