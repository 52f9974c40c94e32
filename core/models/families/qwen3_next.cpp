// Qwen3-Next, Qwen3.5 and Qwen3.6: the gated delta rule in most layers, and gated attention in the rest.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families.h"
#include "models/families/qwen.h"
#include "models/recurrent/recurrent.h"
#include "models/towers/towers.h"

namespace willfit {
namespace {

Slot delta_body(const Blueprint& plan, const DeltaShapes& shapes) {
  constexpr Norm::Kind norm = Norm::Kind::rms_in_float;
  const auto layer = [&](int i) {
    const bool recurs = plan.model.mixers[i].kind == Mixer::Kind::recurrent;
    const bool sparse = plan.model.experts.count > 0 && plan.model.experts.in_layer[i];
    return decoder_layer(
        plan, {.attention = recurs ? gated_delta_net(plan, shapes)
                                   : attention(plan, i, {.head_norm = norm, .gates_output = true}),
               .mlp = sparse ? mixture_with_gated_shared_expert(plan) : gated_mlp(plan, plan.model.intermediate),
               .attention_name = recurs ? "linear_attn" : "self_attn",
               .norm = norm});
  };
  return rotary_body(plan, {.layer = layer, .norm = norm});
}

Architecture read_delta_keys(const ModelConfig& config, LlamaDefaults defaults, bool projects_together) {
  defaults.heads = 16;
  defaults.head_width = 256;
  defaults.positions = 32768;
  Architecture model = read_llama_keys(config, defaults);
  read_rotary_share(config, model, 0.25);
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  const DeltaShapes shapes{.key_heads = config.size("linear_num_key_heads", 16, most_in_state),
                           .key_width = config.size("linear_key_head_dim", 128, most_in_state),
                           .value_heads = config.size("linear_num_value_heads", 32, most_in_state),
                           .value_width = config.size("linear_value_head_dim", 128, most_in_state),
                           .kernel = config.size("linear_conv_kernel_dim", 4, most_in_state),
                           .projects_together = projects_together};
  require_multiple(config, "linear_num_value_heads", shapes.value_heads, "linear_num_key_heads", shapes.key_heads);
  model.mixers = read_hybrid_layers(config, model, shapes.mixer(), config.size("full_attention_interval", 4));
  model.scan_package = "flash-linear-attention";
  model.lora_targets.clear();
  model.build_body = [shapes](const Blueprint& plan) { return delta_body(plan, shapes); };
  return model;
}

Architecture read_qwen3_5_keys(const ModelConfig& config, LlamaDefaults defaults) {
  defaults.vocabulary = 248320;
  Architecture model = read_delta_keys(config, defaults, false);
  model.rotary_axes = 3;
  model.draft_layers = config.size("mtp_num_hidden_layers", 0, most_layers, 0);
  return model;
}

Architecture with_shared_expert(Architecture model, const ModelConfig& config, int64_t count, int64_t chosen) {
  model = with_experts(std::move(model), config, {.count = count, .chosen = chosen, .intermediate = 512});
  model.experts.shared = config.size("shared_expert_intermediate_size", 512);
  model.experts.normalizes_weights = config.flag("norm_topk_prob", true);
  model.experts.come_before_router = false;
  return model;
}

}  // namespace

Architecture read_qwen3_next(const ModelConfig& config) {
  Architecture model = read_delta_keys(
      config, {.vocabulary = 151936, .hidden = 2048, .intermediate = 5632, .layers = 48, .key_heads = 2}, true);
  model.draft_layers = config.size("num_nextn_predict_layers", 1, most_layers, 0);  // its config does not list the one
  return with_shared_expert(std::move(model), config, 512, 10);
}

Architecture read_qwen3_5_text(const ModelConfig& config) {
  return read_qwen3_5_keys(config, {.intermediate = 12288, .key_heads = 4});
}

Architecture read_qwen3_5(const ModelConfig& config) {
  return with_tower(read_qwen3_5_text(config.section("text_config")), config, read_qwen3_tower(config));
}

Architecture read_qwen3_5_moe_text(const ModelConfig& config) {
  return with_shared_expert(read_qwen3_5_keys(config, {.hidden = 2048, .layers = 40, .key_heads = 2}), config, 256, 8);
}

Architecture read_qwen3_5_moe(const ModelConfig& config) {
  return with_tower(read_qwen3_5_moe_text(config.section("text_config")), config, read_qwen3_tower(config));
}

}  // namespace willfit
