// Gemma, Gemma 2 and Gemma 3.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/families.h"
#include "models/towers/towers.h"

namespace willfit {
namespace {

constexpr Norm::Kind norm = Norm::Kind::rms_in_float;

Slot body(const Blueprint& plan, bool gemma3) {
  const auto layer = [&](int i) {
    return decoder_layer(plan, {.attention = gemma3 ? attention(plan, i, {.head_norm = norm}) : attention(plan, i),
                                .mlp = gated_mlp(plan, plan.model.intermediate),
                                .norm = norm,
                                .norm_names = {"input_layernorm", "pre_feedforward_layernorm"},
                                .output_norm_names = {"post_attention_layernorm", "post_feedforward_layernorm"}});
  };
  return rotary_body(plan, {.layer = layer, .norm = norm, .scales_embedding = true, .windows_rotate_apart = gemma3});
}

// Every `period`th layer sees the whole row, and the others a window.
Architecture read_gemma_keys(const ModelConfig& config, int64_t vocabulary, int64_t positions, int64_t period) {
  Architecture model = read_llama_keys(config, {.vocabulary = vocabulary,
                                                .hidden = 2304,
                                                .intermediate = 9216,
                                                .layers = 26,
                                                .heads = 8,
                                                .key_heads = 4,
                                                .head_width = 256,
                                                .positions = positions,
                                                .tied_head = true});
  model.activation = config.activation("hidden_activation", "gelu_pytorch_tanh");
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  read_window(config, model, 4096, [&](int64_t layer) { return (layer + 1) % period != 0; });
  return model;
}

}  // namespace

Architecture read_gemma(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {.vocabulary = 256000,
                                                .hidden = 3072,
                                                .intermediate = 24576,
                                                .layers = 28,
                                                .heads = 16,
                                                .key_heads = 16,
                                                .head_width = 256,
                                                .positions = 8192,
                                                .tied_head = true});
  model.activation = config.activation("hidden_act", "gelu_pytorch_tanh");
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.build_body = [](const Blueprint& plan) {
    const auto layer = [&](int i) {
      return decoder_layer(
          plan, {.attention = attention(plan, i), .mlp = gated_mlp(plan, plan.model.intermediate), .norm = norm});
    };
    return rotary_body(plan, {.layer = layer, .norm = norm, .scales_embedding = true});
  };
  return model;
}

Architecture read_gemma2(const ModelConfig& config) {
  Architecture model = read_gemma_keys(config, 256000, 8192, 2);
  model.caps_scores = !config.is_null("attn_logit_softcapping");
  model.caps_logits = !config.is_null("final_logit_softcapping");
  model.build_body = [](const Blueprint& plan) { return body(plan, false); };
  return model;
}

Architecture read_gemma3_text(const ModelConfig& config) {
  const int64_t period = config.size("sliding_window_pattern", config.size("_sliding_window_pattern", 6));
  Architecture model = read_gemma_keys(config, 262208, 131072, period);
  model.caps_logits = config.has("final_logit_softcapping");
  model.build_body = [](const Blueprint& plan) { return body(plan, true); };
  return model;
}

Architecture read_gemma3(const ModelConfig& config) {
  return with_tower(read_gemma3_text(config.section("text_config")), config, read_gemma3_tower(config));
}

}  // namespace willfit
