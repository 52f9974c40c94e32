#include "models/towers/towers.h"

#include <stdexcept>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/blueprint.h"

namespace willfit {

Architecture with_tower(Architecture text, const ModelConfig& config, Architecture::Vision vision) {
  text.tied_head = config.flag("tie_word_embeddings", text.tied_head);
  text.body_name = "model.language_model";
  text.vision = std::move(vision);
  return text;
}

std::vector<int64_t> read_layer_list(const ModelConfig& config, std::string_view key, std::vector<int64_t> otherwise,
                                     int64_t layers) {
  if (config.has(key)) otherwise.clear();
  for (const Value& entry : config.list(key)) {
    const auto* index = entry.get<int64_t>();
    if (!index) throw BadInput(text("{} must list numbers of layers, not {}", key, entry.quoted()), config.where(key));
    otherwise.push_back(*index);
  }
  std::erase_if(otherwise, [&](int64_t index) { return index < 0 || index >= layers; });
  return otherwise;
}

const Architecture::Vision& vision_of(const Blueprint& plan) {
  if (!plan.model.vision) throw std::logic_error("the model has no tower");
  return *plan.model.vision;
}

}  // namespace willfit
