// Qwen2, Qwen2.5 and Qwen3: dense, with experts and with vision.
#include "models/families/qwen.h"

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families.h"
#include "models/towers/towers.h"

namespace willfit {
namespace {

Slot qwen_mlp(const Blueprint& plan, int layer) {
  const Architecture::Experts& experts = plan.model.experts;
  if (experts.count == 0 || !experts.in_layer[layer]) return gated_mlp(plan, plan.model.intermediate);
  return experts.shared > 0 ? mixture_with_gated_shared_expert(plan) : mixture_of_experts(plan);
}

Slot body(const Blueprint& plan, std::optional<Norm::Kind> head_norm) {
  const auto layer = [&](int i) {
    return decoder_layer(plan, {.attention = attention(plan, i, {.head_norm = head_norm}), .mlp = qwen_mlp(plan, i)});
  };
  return rotary_body(plan, {.layer = layer});
}

Slot qwen2_body(const Blueprint& plan) { return body(plan, std::nullopt); }
Slot qwen3_body(const Blueprint& plan) { return body(plan, Norm::Kind::rms); }

// The configs carry a sliding_window even while it is off.
Architecture read_qwen_keys(const ModelConfig& config, LlamaDefaults defaults, int64_t first_windowed_layer) {
  defaults.vocabulary = 151936;
  defaults.positions = 32768;
  Architecture model = read_llama_keys(config, defaults);
  if (config.flag("use_sliding_window", false)) {
    read_window(config, model, 4096, [&](int64_t layer) { return layer >= first_windowed_layer; });
  }
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.build_body = qwen3_body;
  return model;
}

int64_t full_layers(const ModelConfig& config) { return config.size("max_window_layers", 28, most_layers, 0); }

// Its positions have a time, a height and a width.
Architecture for_images(Architecture model) {
  model.rotary_axes = 3;
  model.lora_targets.clear();
  return model;
}

Architecture read_qwen2_vl_text(const ModelConfig& config) {
  return for_images(read_qwen2(config.has("text_config") ? config.section("text_config") : config));
}

}  // namespace

Architecture with_experts(Architecture model, const ModelConfig& config, const Architecture::Experts& usual) {
  model.experts = {
      .count = config.size("num_experts", config.size("num_local_experts", usual.count, most_experts), most_experts),
      .chosen = config.size("num_experts_per_tok", usual.chosen),
      .intermediate = config.size("moe_intermediate_size", usual.intermediate),
      .normalizes_weights = config.flag("norm_topk_prob", false),
      .returns_router_logits = config.flag("output_router_logits", false),
      .come_before_router = true};
  const int64_t step = config.size("decoder_sparse_step", 1);
  for (int64_t i = 0; i < model.layers; ++i) model.experts.in_layer.push_back((i + 1) % step == 0);
  for (const Value& dense : config.list("mlp_only_layers")) {
    const auto* layer = dense.get<int64_t>();
    if (layer && *layer >= 0 && *layer < model.layers) model.experts.in_layer[*layer] = false;
  }
  model.lora_targets.clear();
  return model;
}

Architecture read_qwen2(const ModelConfig& config) {
  Architecture model = read_qwen_keys(config, {.intermediate = 22016, .key_heads = 32}, full_layers(config));
  model.qkv_bias = true;
  model.output_bias = false;
  model.build_body = qwen2_body;
  return model;
}

Architecture read_qwen2_moe(const ModelConfig& config) {
  Architecture model = with_experts(
      read_qwen_keys(config, {.hidden = 2048, .intermediate = 5632, .layers = 24, .heads = 16, .key_heads = 16}, 0),
      config, {.count = 60, .chosen = 4, .intermediate = 1408});
  if (model.window > 0)
    read_window(config, model, 4096, [&](int64_t i) { return i % 2 == 0 && i < full_layers(config); });
  model.experts.shared = config.size("shared_expert_intermediate_size", 5632);
  model.experts.come_before_router = false;
  model.qkv_bias = config.flag("qkv_bias", true);
  model.output_bias = false;
  model.build_body = qwen2_body;
  return model;
}

Architecture read_qwen2_vl(const ModelConfig& config) {
  return with_tower(read_qwen2_vl_text(config), config, read_qwen2_tower(config));
}

Architecture read_qwen2_5_vl(const ModelConfig& config) {
  return with_tower(read_qwen2_vl_text(config), config, read_qwen2_5_tower(config));
}

Architecture read_qwen3(const ModelConfig& config) {
  return read_qwen_keys(config, {.intermediate = 22016, .key_heads = 32, .head_width = 128}, full_layers(config));
}

Architecture read_qwen3_moe(const ModelConfig& config) {
  return with_experts(read_qwen_keys(config, {.hidden = 2048, .intermediate = 6144, .layers = 24, .key_heads = 4}, 0),
                      config, {.count = 128, .chosen = 8, .intermediate = 768});
}

Architecture read_qwen3_vl_text(const ModelConfig& config) { return for_images(read_qwen3(config)); }

Architecture read_qwen3_vl(const ModelConfig& config) {
  return with_tower(read_qwen3_vl_text(config.section("text_config")), config, read_qwen3_tower(config));
}

Architecture read_qwen3_vl_moe_text(const ModelConfig& config) {
  Architecture model = with_experts(
      read_qwen_keys(config, {.hidden = 2048, .intermediate = 5632, .layers = 24, .heads = 16, .key_heads = 16}, 0),
      config, {.count = 60, .chosen = 4, .intermediate = 1408});
  model.experts.normalizes_weights = model.experts.always_fused = true;
  return for_images(model);
}

Architecture read_qwen3_vl_moe(const ModelConfig& config) {
  return with_tower(read_qwen3_vl_moe_text(config.section("text_config")), config, read_qwen3_tower(config));
}

}  // namespace willfit
