// Qwen2, Qwen2.5 and Qwen3: dense, with experts and with vision.
#include <algorithm>

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/experts.h"
#include "models/families.h"

namespace willfit {
namespace {

Slot body(const Blueprint& plan, std::optional<Norm::Kind> head_norm) {
  const auto layer = [&](int i) {
    const bool sparse = plan.model.experts.count > 0 && plan.model.experts.in_layer[i];
    return decoder_layer(
        plan, {.attention = attention(plan, i, {.head_norm = head_norm}),
               .mlp = sparse ? mixture_of_experts(plan, usual_mlp_names) : gated_mlp(plan, plan.model.intermediate)});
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

Architecture::Vision read_tower(const ModelConfig& tower) {
  const int64_t hidden = tower.size("embed_dim", 1280);
  return {.hidden = hidden,
          .intermediate = hidden * tower.size("mlp_ratio", 4, 64),
          .layers = tower.size("depth", 32, most_layers),
          .heads = tower.size("num_heads", 16),
          .patch = tower.size("patch_size", 14, 4096),
          .activation = tower.activation("hidden_act", "quick_gelu"),
          .frames = tower.size("temporal_patch_size", 2, 64),
          .merge = tower.size("spatial_merge_size", 2, 64)};
}

}  // namespace

Architecture read_qwen2(const ModelConfig& config) {
  Architecture model = read_qwen_keys(config, {.intermediate = 22016, .key_heads = 32}, full_layers(config));
  model.qkv_bias = true;
  model.output_bias = false;
  model.build_body = qwen2_body;
  return model;
}

Architecture read_qwen2_vl(const ModelConfig& config) {
  Architecture model = read_qwen2(config.has("text_config") ? config.section("text_config") : config);
  model.tied_head = config.flag("tie_word_embeddings", model.tied_head);
  model.rotary_axes = 3;
  model.body_name = "model.language_model";
  model.lora_targets.clear();
  model.vision = read_tower(config.section("vision_config"));
  return model;
}

Architecture read_qwen2_5_vl(const ModelConfig& config) {
  Architecture model = read_qwen2_vl(config);
  const ModelConfig tower = config.section("vision_config");
  Architecture::Vision& vision = model.vision.emplace(read_tower(tower));
  vision.hidden = tower.size("hidden_size", 3584);
  vision.intermediate = tower.size("intermediate_size", 3420);
  vision.activation = tower.activation("hidden_act", "silu");
  const int64_t side = std::max<int64_t>(tower.size("window_size", 112) / vision.patch, 1);
  vision.window = side * side;
  if (!tower.has("fullatt_block_indexes")) vision.whole_image_layers = {7, 15, 23, 31};
  for (const Value& layer : tower.list("fullatt_block_indexes")) {
    if (const auto* index = layer.get<int64_t>()) vision.whole_image_layers.push_back(*index);
  }
  return model;
}

Architecture read_qwen3(const ModelConfig& config) {
  return read_qwen_keys(config, {.intermediate = 22016, .key_heads = 32, .head_width = 128}, full_layers(config));
}

Architecture read_qwen3_moe(const ModelConfig& config) {
  Architecture model = read_qwen_keys(config, {.hidden = 2048, .intermediate = 6144, .layers = 24, .key_heads = 4}, 0);
  model.experts = {
      .count = config.size("num_experts", config.size("num_local_experts", 128, most_experts), most_experts),
      .chosen = config.size("num_experts_per_tok", 8),
      .intermediate = config.size("moe_intermediate_size", 768),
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

}  // namespace willfit
