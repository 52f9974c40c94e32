// Models that each differ from Llama in a point or two: Granite, SmolLM3, GLM-4 and StarCoder2.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/families.h"

namespace willfit {
namespace {

Slot dense_granite_body(const Blueprint& plan) {
  const auto layer = [&](int i) {
    return decoder_layer(
        plan,
        {.attention = attention(plan, i), .mlp = gated_mlp(plan, plan.model.intermediate), .scales_branches = true});
  };
  return rotary_body(plan, {.layer = layer, .multiplies_embedding = true});
}

// Despite its name, `no_rope_layers` holds a 1 for each layer that rotates.
std::vector<bool> smollm3_rotations(const ModelConfig& config, int64_t layers) {
  const Value::List listed = config.list("no_rope_layers");
  const int64_t interval = config.size("no_rope_layer_interval", 4);
  std::vector<bool> rotates;
  for (int64_t i = 0; i < layers; ++i) {
    const auto* entry = i < std::ssize(listed) ? listed[i].get<int64_t>() : nullptr;
    rotates.push_back(entry ? *entry != 0 : (i + 1) % interval != 0);
  }
  return rotates;
}

Slot dense_glm4_body(const Blueprint& plan) {
  const auto layer = [&](int i) {
    return decoder_layer(plan, {.attention = attention(plan, i),
                                .mlp = fused_gated_mlp(plan, plan.model.intermediate),
                                .output_norm_names = {"post_self_attn_layernorm", "post_mlp_layernorm"}});
  };
  return rotary_body(plan, {.layer = layer});
}

Slot starcoder2_body(const Blueprint& plan) {
  const auto layer = [&](int i) {
    return decoder_layer(plan, {.attention = attention(plan, i),
                                .mlp = plain_mlp(plan, Linear::Form::standard, {"c_fc", "c_proj"}, plan.model.mlp_bias),
                                .norm = Norm::Kind::layer});
  };
  return rotary_body(plan, {.layer = layer, .norm = Norm::Kind::layer});
}

// PEFT has no default targets for any of them.
Architecture without_lora_targets(Architecture model) {
  model.lora_targets.clear();
  return model;
}

}  // namespace

Architecture read_granite(const ModelConfig& config) {
  Architecture model = without_lora_targets(read_llama(config));
  model.scales_logits = true;
  model.build_body = dense_granite_body;
  return model;
}

Architecture read_smollm3(const ModelConfig& config) {
  Architecture model = without_lora_targets(read_llama_keys(config, {.vocabulary = 128256,
                                                                     .hidden = 2048,
                                                                     .layers = 36,
                                                                     .heads = 16,
                                                                     .key_heads = 4,
                                                                     .positions = 32768,
                                                                     .tied_head = true}));
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.mlp_bias = config.flag("mlp_bias", false);
  const std::vector<bool> rotates = smollm3_rotations(config, model.layers);
  if (config.flag("use_sliding_window", false)) read_window(config, model, 0, [&](int64_t i) { return !rotates[i]; });
  model.build_body = [rotates](const Blueprint& plan) {
    const auto layer = [&](int i) {
      return decoder_layer(plan, {.attention = attention(plan, i, {.rotates = rotates[i]}),
                                  .mlp = gated_mlp(plan, plan.model.intermediate)});
    };
    return rotary_body(plan, {.layer = layer});
  };
  return model;
}

Architecture read_glm4(const ModelConfig& config) {
  Architecture model = without_lora_targets(read_llama_keys(config, {.vocabulary = 151552,
                                                                     .intermediate = 13696,
                                                                     .layers = 40,
                                                                     .key_heads = 2,
                                                                     .head_width = 128,
                                                                     .positions = 131072}));
  model.qkv_bias = config.flag("attention_bias", true);
  read_rotary_share(config, model, 0.5);
  model.build_body = dense_glm4_body;
  return model;
}

Architecture read_starcoder2(const ModelConfig& config) {
  Architecture model = without_lora_targets(read_llama_keys(config, {.vocabulary = 49152,
                                                                     .hidden = 3072,
                                                                     .intermediate = 12288,
                                                                     .layers = 30,
                                                                     .heads = 24,
                                                                     .key_heads = 2,
                                                                     .positions = 4096,
                                                                     .tied_head = true}));
  model.activation = config.activation("hidden_act", "gelu_pytorch_tanh");
  model.qkv_bias = model.output_bias = model.mlp_bias = config.flag("use_bias", true);
  model.residual_dropout = config.number("residual_dropout", 0) > 0;
  model.embedding_dropout = config.number("embedding_dropout", 0) > 0;
  read_window(config, model, 0, [](int64_t) { return true; });
  model.build_body = starcoder2_body;
  return model;
}

}  // namespace willfit
