// LLaVA and Mistral 3: a tower and a projector before a language model of another type.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/families.h"
#include "models/towers/towers.h"

namespace willfit {
namespace {

Architecture read_language_model(const ModelConfig& config, std::string_view usual_type) {
  constexpr std::string_view known = "llama ministral3 mistral qwen2 qwen3";
  const ModelConfig section = config.section("text_config");
  const std::string type = section.word("model_type", usual_type);
  if (!has_word(known, type)) {
    throw NotModelled(text("the language model '{}' is not modelled behind a tower yet. These are: {}", type,
                           join(split(known, " "), ", ")),
                      section.where("model_type"));
  }
  Architecture model = std::ranges::find(families(), type, &Family::type)->read(section);
  model.lora_targets.clear();
  return model;
}

}  // namespace

Architecture read_llava(const ModelConfig& config) {
  const Architecture language_model = read_language_model(config, "llama");
  Architecture model = with_tower(language_model, config, read_llava_tower(config));
  model.tied_head = model.tied_head || language_model.tied_head;
  return model;
}

// The class ties the head by default. But Mistral Small's checkpoints, whose configs are silent, hold a head of their
// own, and loading keeps it.
Architecture read_mistral3(const ModelConfig& config) {
  return with_tower(read_language_model(config, "mistral"), config, read_mistral3_tower(config));
}

}  // namespace willfit
