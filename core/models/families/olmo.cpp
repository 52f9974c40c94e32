// OLMo 2, Olmo 3 and OLMoE.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families.h"

namespace willfit {
namespace {

// Its layers norm what their branches return, and not what they read.
Slot olmo_body(const Blueprint& plan) {
  constexpr Norm::Kind kind = Norm::Kind::rms_weighted_in_float;
  const auto layer = [&](int i) {
    return decoder_layer(plan, {.attention = attention(plan, i, {.head_norm = kind, .norms_all_heads = true}),
                                .mlp = gated_mlp(plan, plan.model.intermediate),
                                .norm = kind,
                                .norm_names = {},
                                .output_norm_names = {"post_attention_layernorm", "post_feedforward_layernorm"}});
  };
  return rotary_body(plan, {.layer = layer, .norm = kind, .windows_rotate_apart = plan.model.window > 0});
}

Slot olmoe_body(const Blueprint& plan) {
  const auto layer = [&](int i) {
    return decoder_layer(plan,
                         {.attention = attention(plan, i, {.head_norm = Norm::Kind::rms, .norms_all_heads = true}),
                          .mlp = mixture_of_experts(plan)});
  };
  return rotary_body(plan, {.layer = layer});
}

Architecture read_olmo_keys(const ModelConfig& config, LlamaDefaults defaults) {
  defaults.vocabulary = 50304;
  Architecture model = read_llama_keys(config, defaults);
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.lora_targets.clear();
  model.build_body = olmo_body;
  return model;
}

}  // namespace

Architecture read_olmo2(const ModelConfig& config) { return read_olmo_keys(config, {}); }

Architecture read_olmo3(const ModelConfig& config) {
  Architecture model = read_olmo2(config);
  read_window(config, model, 4096, [](int64_t layer) { return (layer + 1) % 4 != 0; });
  return model;
}

Architecture read_olmoe(const ModelConfig& config) {
  Architecture model =
      read_olmo_keys(config, {.hidden = 2048, .intermediate = 2048, .layers = 16, .heads = 16, .positions = 4096});
  model.experts = {
      .count = config.size("num_experts", config.size("num_local_experts", 64, most_experts), most_experts),
      .chosen = config.size("num_experts_per_tok", 8),
      .intermediate = model.intermediate,
      .normalizes_weights = config.flag("norm_topk_prob", false),
      .returns_router_logits = config.flag("output_router_logits", false),
      .in_layer = std::vector<bool>(model.layers, true)};
  model.build_body = olmoe_body;
  return model;
}

}  // namespace willfit
