#include "models/families.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "models/packing.h"
#include "models/stand_in.h"

namespace willfit {
namespace {

constexpr std::array all_families{
#define WILLFIT_FAMILY(type, reader) Family{type, reader},
#include "models/families.def"
#undef WILLFIT_FAMILY
};

Architecture read_by_type(const ModelConfig& config, const std::string& type) {
  const auto* family = std::ranges::find(all_families, type, &Family::type);
  if (family != all_families.end()) return family->read(config);
  if (auto stand_in = read_stand_in(config)) return *stand_in;
  throw NotModelled(text("the architecture '{}' is not modelled yet, and its config lacks the usual keys of a causal "
                         "language model.{}",
                         type, did_you_mean(type, family_types())),
                    config.where("model_type"));
}

void check_shapes(const Architecture& model, const ModelConfig& config) {
  const auto require = [&](bool holds, std::string_view key, std::string_view rule) {
    if (!holds) throw BadInput(text("the model's shapes disagree: {}", rule), config.where(key));
  };
  require(model.head_width > 0, "num_attention_heads", "there are more heads than the hidden size allows");
  require(model.heads % model.key_heads == 0, "num_key_value_heads", "the key-value heads must divide the heads");
  require(model.rotary_width % 2 == 0, "head_dim", "a rotary embedding needs heads of even width");
  require(!model.vision || model.vision->hidden % (2 * model.vision->heads) == 0, "vision_config",
          "the tower's heads must divide its width into even parts");
  require(model.experts.chosen <= model.experts.count, "num_experts_per_tok", "a token picks more experts than exist");
  require(model.experts.count * model.layers <= 1 << 17, "num_hidden_layers", "there are over 131,072 experts in all");
}

}  // namespace

std::vector<Mixer> plain_mixers(const Architecture& model) {
  std::vector<Mixer> mixers(model.layers, {.heads = model.key_heads, .width = model.head_width});
  for (size_t i = 0; i < model.window_in_layer.size(); ++i)
    mixers[i].window = model.window_in_layer[i] ? model.window : 0;
  return mixers;
}

std::span<const Family> families() { return all_families; }

std::vector<std::string> family_types() {
  std::vector<std::string> types(all_families.size());
  std::ranges::transform(all_families, types.begin(), &Family::type);
  return types;
}

Architecture read_architecture(const ModelConfig& config) {
  const std::string type = config.word("model_type", "");
  if (type.empty()) throw BadInput("the model's config has no model_type", config.where("model_type"));
  Architecture model = read_by_type(config, type);
  model.type = type;
  model.packing = read_packing(config);
  model.uses_cache = config.flag("use_cache", true);
  const auto stored = [](const ModelConfig& part, std::string_view otherwise) {
    return part.word("dtype", part.word("torch_dtype", otherwise));
  };
  const char* usual = model.packing ? "bfloat16" : "float32";  // gpt-oss names none
  const std::string dtype = stored(config, stored(config.section("text_config"), usual));
  model.checkpoint_dtype = floating_dtype(dtype).value_or(DType::float32);
  check_shapes(model, config);
  if (model.mixers.empty()) model.mixers = plain_mixers(model);
  return model;
}

}  // namespace willfit
