// Phi-3, Phi-3.5 and Phi-4.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/families.h"

namespace willfit {
namespace {

Slot phi3_body(const Blueprint& plan) {
  const auto layer = [&](int i) {
    return decoder_layer(
        plan, {.attention = fused_attention(plan, i), .mlp = fused_gated_mlp(plan, plan.model.intermediate)});
  };
  return rotary_body(plan, {.layer = layer});
}

}  // namespace

Architecture read_phi3(const ModelConfig& config) {
  Architecture model =
      read_llama_keys(config, {.vocabulary = 32064, .hidden = 3072, .intermediate = 8192, .positions = 4096});
  read_rotary_share(config, model, 1);
  model.residual_dropout = config.number("resid_pdrop", 0) > 0;
  read_window(config, model, 0, [](int64_t) { return true; });
  model.lora_targets.clear();
  model.build_body = phi3_body;
  return model;
}

}  // namespace willfit
