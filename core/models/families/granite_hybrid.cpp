// Granite 4: Mamba 2 in most layers and attention in the rest, with an MLP and, in some models, experts beside it.
#include <algorithm>

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families.h"
#include "models/recurrent/recurrent.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

Slot granite_shared_mlp(const Blueprint& plan) {
  return fused_gated_mlp(plan, plan.model.intermediate, {"input_linear", "output_linear"});
}

// In transformers both are children of the layer, so this module has no name.
class ExpertsBesideMlp : public Module {
 public:
  explicit ExpertsBesideMlp(const Blueprint& plan)
      : experts_(add_child(
            "block_sparse_moe",
            mixture_of_experts(plan, {.router = {.scores = Routing::Scores::softmax_of_chosen, .name = "router"}}))),
        shared_(add_child("shared_mlp", granite_shared_mlp(plan))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor routed = (*experts_)(x, pass);
    return add(routed, (*shared_)(x, pass));
  }

 private:
  Slot& experts_;
  Slot& shared_;
};

Slot granite_hybrid_body(const Blueprint& plan, const MambaShapes& shapes) {
  const bool sparse = plan.model.experts.count > 0;
  const auto layer = [&](int i) {
    const bool recurs = plan.model.mixers[i].kind == Mixer::Kind::recurrent;
    return decoder_layer(plan, {.attention = recurs ? mamba(plan, shapes) : attention(plan, i),
                                .mlp = sparse ? std::make_unique<ExpertsBesideMlp>(plan) : granite_shared_mlp(plan),
                                .attention_name = recurs ? "mamba" : "self_attn",
                                .mlp_name = sparse ? "" : "shared_mlp",
                                .scales_branches = true});
  };
  return rotary_body(plan, {.layer = layer, .multiplies_embedding = true});
}

// mamba_d_head is "auto", or must say the same.
MambaShapes read_granite_mamba(const ModelConfig& config, int64_t hidden) {
  const int64_t inner = config.size("mamba_expand", 2, most_in_state) * hidden;
  const int64_t heads = config.size("mamba_n_heads", 128, most_in_state);
  const MambaShapes shapes{.heads = heads,
                           .width = inner / heads,
                           .groups = config.size("mamba_n_groups", 1, most_in_state),
                           .state = config.size("mamba_d_state", 256, most_in_state),
                           .kernel = config.size("mamba_d_conv", 4, most_in_state),
                           .chunk = config.size("mamba_chunk_size", 256, most_in_state),
                           .convolution_bias = config.flag("mamba_conv_bias", true),
                           .projection_bias = config.flag("mamba_proj_bias", false)};
  require_multiple(config, "mamba_expand x hidden_size", inner, "mamba_n_heads", heads);
  require_multiple(config, "mamba_n_heads", heads, "mamba_n_groups", shapes.groups);
  return shapes;
}

}  // namespace

Architecture read_granite_hybrid(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {});
  if (config.word("position_embedding_type", "") != "rope") model.rotary_width = 0;
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.scales_logits = true;
  if (const int64_t count = config.size("num_local_experts", 8, most_experts, 0); count > 0) {
    model.experts = {.count = count,
                     .chosen = config.size("num_experts_per_tok", 2),
                     .intermediate = model.intermediate,
                     .returns_router_logits = config.flag("output_router_logits", false),
                     .in_layer = std::vector<bool>(model.layers, true),
                     .always_fused = true};
  }
  model.intermediate = config.size("shared_intermediate_size", 1024);
  const MambaShapes shapes = read_granite_mamba(config, model.hidden);
  model.mixers = read_hybrid_layers(config, model, shapes.mixer(), most_layers + 1);
  if (std::ranges::count(model.mixers, Mixer::Kind::recurrent, &Mixer::kind) > 0) model.scan_package = "mamba-ssm";
  model.lora_targets.clear();
  model.build_body = [shapes](const Blueprint& plan) { return granite_hybrid_body(plan, shapes); };
  return model;
}

}  // namespace willfit
