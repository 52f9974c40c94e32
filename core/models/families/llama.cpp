// Llama, Mistral and Mixtral.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families.h"

namespace willfit {
namespace {

constexpr LlamaDefaults mistral_defaults{.intermediate = 14336, .key_heads = 8, .positions = 131072};

bool every_layer(int64_t /*layer*/) { return true; }

Slot llama_body(const Blueprint& plan) {
  const auto layer = [&](int i) {
    return decoder_layer(plan, {.attention = attention(plan, i), .mlp = gated_mlp(plan, plan.model.intermediate)});
  };
  return rotary_body(plan, {.layer = layer});
}

Slot mixtral_body(const Blueprint& plan) {
  const auto expert = [&] { return gated_mlp(plan, plan.model.intermediate, {"w1", "w3", "w2"}); };
  const auto layer = [&](int i) {
    return decoder_layer(plan,
                         {.attention = attention(plan, i),
                          .mlp = mixture_of_experts(plan, {.experts = {.one = expert}}),
                          .mlp_name = plan.code.experts == ModelCode::Experts::looped ? "block_sparse_moe" : "mlp"});
  };
  return rotary_body(plan, {.layer = layer});
}

}  // namespace

Architecture read_llama(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {});
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.mlp_bias = config.flag("mlp_bias", false);
  model.build_body = llama_body;
  return model;
}

Architecture read_mistral(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, mistral_defaults);
  read_window(config, model, 4096, every_layer);
  model.build_body = llama_body;
  return model;
}

// It also scales its queries by their position, which keeps no tensor.
Architecture read_ministral3(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {.vocabulary = 131072,
                                                .intermediate = 14336,
                                                .layers = 34,
                                                .key_heads = 8,
                                                .head_width = 128,
                                                .positions = 262144});
  read_window(config, model, 0, every_layer);
  model.lora_targets.clear();
  model.build_body = llama_body;
  return model;
}

Architecture read_mixtral(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, mistral_defaults);
  read_window(config, model, 0, every_layer);
  model.experts = {.count = config.size("num_local_experts", 8, most_experts),
                   .chosen = config.size("num_experts_per_tok", 2),
                   .intermediate = model.intermediate,
                   .weighs_in_float = true,
                   .returns_router_logits = config.flag("output_router_logits", false),
                   .in_layer = std::vector<bool>(model.layers, true)};
  model.build_body = mixtral_body;
  return model;
}

}  // namespace willfit
