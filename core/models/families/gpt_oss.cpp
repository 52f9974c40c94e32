// gpt-oss.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/blocks/rotations.h"
#include "models/families.h"

namespace willfit {
namespace {

void rotate_gpt_oss(Heads& heads, const Pass::Positions& positions) {
  const Tensor query = rotate_halves_apart(heads.query, positions);
  heads.key = rotate_halves_apart(heads.key, positions);
  heads.query = query;
}

Slot gpt_oss_body(const Blueprint& plan) {
  constexpr Norm::Kind norm = Norm::Kind::rms_weighted_in_float;
  const auto layer = [&](int i) {
    MixtureParts mixture{.router = {.scores = Routing::Scores::softmax_of_chosen, .name = "router", .biased = true},
                         .experts = {.gate = ExpertParts::Gate::interleaved, .biased = true}};
    return decoder_layer(plan, {.attention = attention(plan, i, {.has_sinks = true, .own_rotation = rotate_gpt_oss}),
                                .mlp = mixture_of_experts(plan, std::move(mixture)),
                                .norm = norm});
  };
  return rotary_body(plan, {.layer = layer, .norm = norm});
}

}  // namespace

Architecture read_gpt_oss(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {.vocabulary = 201088,
                                                .hidden = 2880,
                                                .intermediate = 2880,
                                                .layers = 36,
                                                .heads = 64,
                                                .key_heads = 8,
                                                .head_width = 64,
                                                .positions = 131072});
  read_window(config, model, 128, [](int64_t layer) { return layer % 2 == 0; });
  model.qkv_bias = model.output_bias = config.flag("attention_bias", true);
  model.experts = {.count = config.size("num_local_experts", 128, most_experts),
                   .chosen = config.size("num_experts_per_tok", 4),
                   .intermediate = model.intermediate,
                   .returns_router_logits = config.flag("output_router_logits", false),
                   .in_layer = std::vector<bool>(model.layers, true),
                   .always_fused = true};
  // OpenAI's configs name no dtype, and their files hold bf16.
  if (!config.has("dtype") && !config.has("torch_dtype")) model.checkpoint_dtype = DType::bfloat16;
  model.lora_targets.clear();
  model.build_body = gpt_oss_body;
  return model;
}

}  // namespace willfit
