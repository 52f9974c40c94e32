#include "base/error.h"
#include "base/text.h"
#include "models/families.h"
#include "models/recurrent/recurrent.h"

namespace willfit {

size_t layer_kind(const ModelConfig& config, std::string_view key, const Value& entry,
                  std::initializer_list<std::string_view> kinds) {
  std::vector<std::string> known;
  for (const std::string_view names : kinds) {
    const auto* name = entry.get<std::string>();
    if (name && has_word(names, *name)) return known.size();
    known.emplace_back(names.substr(0, names.find(' ')));
  }
  throw BadInput(text("each entry of {} must be one of {}, not {}", key, join(known, ", "), entry.quoted()),
                 config.where(key));
}

std::vector<Mixer> read_hybrid_layers(const ModelConfig& config, const Architecture& model, const Mixer& recurrent,
                                      int64_t attention_interval) {
  constexpr std::string_view key = "layer_types";
  const Value::List types = config.list(key);
  if (config.has(key) && std::ssize(types) != model.layers) {
    throw BadInput(text("{} lists {} layers, but num_hidden_layers is {}", key, types.size(), model.layers),
                   config.where(key));
  }
  std::vector<Mixer> mixers = plain_mixers(model);
  for (int64_t i = 0; i < model.layers; ++i) {
    const bool recurs =
        types.empty() ? (i + 1) % attention_interval != 0
                      : layer_kind(config, key, types[i], {"linear_attention mamba", "full_attention attention"}) == 0;
    if (recurs) mixers[i] = recurrent;
  }
  return mixers;
}

void require_multiple(const ModelConfig& config, std::string_view name, int64_t size, std::string_view key,
                      int64_t divisor) {
  if (size % divisor == 0) return;
  throw BadInput(text("the model's shapes disagree: {} ({}) must divide {} ({})", key, divisor, name, size),
                 config.where(key));
}

}  // namespace willfit
