#include "models/families.h"

#include <array>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

constexpr std::array all_families{
    Family{"gemma2", read_gemma2},   Family{"gemma3", read_gemma3},           Family{"gemma3_text", read_gemma3_text},
    Family{"gpt2", read_gpt2},       Family{"gpt_bigcode", read_gpt_bigcode}, Family{"llama", read_llama},
    Family{"mistral", read_mistral}, Family{"mixtral", read_mixtral},         Family{"phi3", read_phi3},
    Family{"qwen2", read_qwen2},     Family{"qwen2_5_vl", read_qwen2_5_vl},   Family{"qwen2_vl", read_qwen2_vl},
    Family{"qwen3", read_qwen3},     Family{"qwen3_moe", read_qwen3_moe},
};

const Family& find_family(const ModelConfig& config) {
  if (!config.has("model_type")) throw BadInput("the model's config has no model_type", config.where("model_type"));
  const std::string type = config.word("model_type", "");
  std::vector<std::string> known;
  for (const Family& family : all_families) {
    if (family.type == type) return family;
    known.emplace_back(family.type);
  }
  throw NotModelled(text("the architecture '{}' is not modelled yet. These are: {}", type, join(known, ", ")),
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

std::span<const Family> families() { return all_families; }

Architecture read_architecture(const ModelConfig& config) {
  const Family& family = find_family(config);
  if (config.has("quantization_config")) {
    throw NotModelled(text("checkpoints that come quantised ({}) are not modelled yet. For bitsandbytes, name the "
                           "original model and set load_in_4bit or load_in_8bit",
                           config.section("quantization_config").word("quant_method", "by an unnamed method")),
                      config.where("quantization_config"));
  }
  Architecture model = family.read(config);
  model.type = family.type;
  model.uses_cache = config.flag("use_cache", true);
  const std::string dtype = config.word("dtype", config.word("torch_dtype", "float32"));
  if (dtype == "bfloat16") model.checkpoint_dtype = DType::bfloat16;
  if (dtype == "float16") model.checkpoint_dtype = DType::float16;
  check_shapes(model, config);
  return model;
}

}  // namespace willfit
