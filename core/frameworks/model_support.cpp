#include "frameworks/model_support.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "models/families.h"
#include "models/stand_in.h"
#include "settings/releases.h"
#include "settings/safetensors.h"

namespace willfit {
namespace {

struct FirstRelease {
  Version version;
  std::string_view types;
};

// Of transformers. The types that are not here are in every release that willfit knows.
constexpr auto first_releases = std::to_array<FirstRelease>({
    {{4, 38}, "gemma"},
    {{4, 39}, "starcoder2"},
    {{4, 40}, "qwen2_moe"},
    {{4, 41}, "phi3"},
    {{4, 42}, "gemma2"},
    {{4, 45}, "granite mllama olmoe qwen2_vl"},
    {{4, 47}, "olmo2"},
    {{4, 49}, "qwen2_5_vl"},
    {{4, 50}, "gemma3 gemma3_text mistral3"},
    {{4, 51}, "deepseek_v3 llama4 llama4_text qwen3 qwen3_moe"},
    {{4, 51, 3}, "glm4"},
    {{4, 52}, "granitemoehybrid"},
    {{4, 53}, "smollm3"},
    {{4, 54}, "deepseek_v2 glm4_moe"},
    {{4, 55}, "gpt_oss"},
    {{4, 57}, "ministral olmo3 qwen3_next qwen3_vl qwen3_vl_moe"},
    {{5, 0}, "glm4_moe_lite ministral3"},
    {{5, 2}, "glm_moe_dsa qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text"},
    {{5, 3}, "nemotron_h"},
    {{5, 5}, "gemma4 gemma4_text"},
    {{5, 8}, "deepseek_v4"},
});

// Of these types, the code of only one release is followed.
constexpr std::string_view rewritten_types = "deepseek_v4 glm_moe_dsa";
constexpr Version rewritten_types_followed{5, 27};

Version first_release_with(std::string_view type) {
  const auto* row =
      std::ranges::find_if(first_releases, [&](const FirstRelease& one) { return has_word(one.types, type); });
  return row == first_releases.end() ? Version{} : row->version;
}

Version last_patch_of(Version first) {
  Version last = first;
  for (const Release& release : releases_of("transformers")) {
    if (release.version.major == first.major && release.version.minor == first.minor) last = release.version;
  }
  return last;
}

void raise_assumed_release(Reader& reader) {
  const Version first = first_release_with(reader.job.architecture.type);
  for (Stack::Package& package : reader.out.stack.packages) {
    if (package.name != "transformers" || !package.assumed() || package.version >= first) continue;
    reader.raised_release_from = std::exchange(package.version, last_patch_of(first));
  }
}

void size_stand_in(Reader& reader, const FoundModel& found) {
  Architecture& model = reader.job.architecture;
  const bool is_packed = found.config.content.find("quantization_config") != nullptr;
  const auto stored = is_packed ? std::nullopt : stored_parameters(found, reader.sources);
  const bool is_sized = stored && match_parameters(model, *stored);
  reader.assume(text("The architecture '{}' is not known, so a Llama of its shapes stands in.{}", model.type,
                     did_you_mean(model.type, family_types())));
  reader.assume(is_sized
                    ? text("Its MLPs were sized to give the {} parameters of the checkpoint.", with_commas(*stored))
                    : text("Its weights were worked out from config.json, and may be {}% off. {}",
                           std::lround(100 * model.doubt_in_weights),
                           is_packed ? "A quantised checkpoint's headers do not give their count."
                                     : "No safetensors header with a count that suits those shapes lay beside it."));
  if (found.config.content.find("vision_config"))
    reader.out.unmodelled.emplace_back("the model's vision tower, and images");
}

}  // namespace

void settle_model_support(Reader& reader, const FoundModel& found) {
  reader.model_has_own_code = found.config.content.find("auto_map") != nullptr;
  raise_assumed_release(reader);
  if (reader.job.architecture.is_stand_in()) size_stand_in(reader, found);
}

void check_model_release(Reader& reader) {
  const std::string& type = reader.job.architecture.type;
  const Version first = first_release_with(type);
  if (reader.raised_release_from) {
    reader.assume(text("transformers was upgraded from {}, since {} needs {} or later.",
                       reader.raised_release_from->str(), type, first.str()));
  }
  if (has_word(rewritten_types, type) && reader.version("transformers") < rewritten_types_followed) {
    reader.assume(text("{} was taken to run as in transformers {}.", type, rewritten_types_followed.str()));
    reader.out.untraced_paths.emplace_back("an earlier form of the model");
  }
  if (first == Version{} || reader.version("transformers") >= first) return;
  const std::string fact =
      text("transformers {} has no {}, which came with {}.", reader.version("transformers").str(), type, first.str());
  if (reader.model_has_own_code) {
    reader.assume(fact + " The model's own code runs with trust_remote_code, and was taken to be like transformers'.");
    reader.out.untraced_paths.emplace_back("the model's own code");
  } else {
    reader.refuse(reader.settings.named("model_name_or_path base_model model_name"), fact,
                  text("Install transformers>={}.", first.str()));
  }
}

}  // namespace willfit
