// Llama 4.
#include <algorithm>

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/experts.h"
#include "models/blocks/rotations.h"
#include "models/families.h"
#include "models/towers/towers.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// Every expert runs on every token, which is scaled by zero for those that it did not choose.
class DenseMixture : public Module {
 public:
  explicit DenseMixture(const Blueprint& plan)
      : experts_(plan.model.experts),
        routed_(add_child("experts", routed_experts(plan, {.runs_all_on_all = true}))),
        router_(add_child("router", make_linear(plan, plan.model.hidden, experts_.count, false, Linear::Form::bare))),
        shared_(add_child("shared_expert", gated_mlp(plan, experts_.shared))) {}

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const Tensor x = reshape(input, {input.size(0) * input.size(1), input.size(2)});
    const Tensor logits = (*router_)(x, pass);
    if (pass.router_logits) pass.router_logits->push_back(logits);
    const Tensor weights = to(sigmoid(to(logits, DType::float32)), logits.dtype());
    Tensor scaled = contiguous(expand(x, {experts_.count, x.size(0), x.size(1)}));
    scaled = mul(scaled, reshape(weights, scaled.shape().with(2, 1)));
    const Tensor routed = (*routed_)(scaled, pass);
    const Tensor shared = (*shared_)(x, pass);
    return reshape(add_into(shared, reshape(sum(routed, 0), x.shape())), input.shape());
  }

 private:
  const Architecture::Experts& experts_;
  Slot& routed_;
  Slot& router_;
  Slot& shared_;
};

struct Llama4Layers {
  std::vector<bool> rotate;
  bool norm_heads = true;
  bool scale_by_position = true;  // the queries of the layers that do not rotate
};

AttentionParts llama4_attention(const Llama4Layers& layers, int layer) {
  if (!layers.rotate[layer]) {
    return {.own_rotation = [scales = layers.scale_by_position](Heads& heads, const Pass::Positions&) {
      if (!scales) return;
      const Tensor factors = heads.query.runtime().empty({{heads.query.size(2), 1}, DType::float32}, "temperature");
      heads.query = to(mul(heads.query, factors), heads.query.dtype());
    }};
  }
  return {.own_rotation = [norms = layers.norm_heads](Heads& heads, const Pass::Positions& positions) {
    const Tensor query = rotate_as_complex(heads.query, positions);
    heads.key = rotate_as_complex(heads.key, positions);
    heads.query = query;
    if (!norms) return;
    for (Tensor* x : {&heads.query, &heads.key}) *x = to(divided_by_rms(*x), x->dtype());
  }};
}

// In `no_rope_layers`, 1 marks a layer that does rotate.
Llama4Layers read_llama4_layers(const ModelConfig& config, Architecture& model) {
  const Value* tuning = config.document().find("attn_temperature_tuning");  // a number in early configs
  const bool* tunes = tuning ? tuning->get<bool>() : nullptr;
  Llama4Layers layers{.norm_heads = config.flag("use_qk_norm", true), .scale_by_position = !tunes || *tunes};
  const Value::List flags = config.list("no_rope_layers");
  const int64_t interval = config.size("no_rope_layer_interval", 4);
  model.window = config.is_null("attention_chunk_size") ? 0 : config.size("attention_chunk_size", 8192);
  for (int64_t i = 0; i < model.layers; ++i) {
    const auto* flag = i < std::ssize(flags) ? flags[i].get<int64_t>() : nullptr;
    layers.rotate.push_back(flag ? *flag != 0 : (i + 1) % interval != 0);
    model.window_in_layer[i] = layers.rotate.back() && model.window > 0;
  }
  return layers;
}

std::vector<bool> llama4_sparse_layers(const ModelConfig& config, int64_t layers) {
  const int64_t step = config.size("interleave_moe_layer_step", 1);
  std::vector<int64_t> usual;
  for (int64_t i = step - 1; i < layers; i += step) usual.push_back(i);
  std::vector<bool> result(layers);
  for (const int64_t i : read_layer_list(config, "moe_layers", usual, layers)) result[i] = true;
  return result;
}

}  // namespace

Architecture read_llama4_text(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {.vocabulary = 202048,
                                                .hidden = 5120,
                                                .intermediate = 8192,
                                                .layers = 48,
                                                .heads = 40,
                                                .key_heads = 8,
                                                .head_width = 128,
                                                .positions = 131072});
  model.experts = {.count = config.size("num_local_experts", 16, most_experts),
                   .chosen = config.size("num_experts_per_tok", 1),
                   .intermediate = model.intermediate,
                   .in_layer = llama4_sparse_layers(config, model.layers),
                   .shared = model.intermediate,
                   .always_fused = true};
  model.intermediate = config.size("intermediate_size_mlp", 16384);
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.softmax_in_float = false;
  model.lora_targets.clear();
  model.build_body = [layers = read_llama4_layers(config, model)](const Blueprint& plan) {
    const auto layer = [&](int i) {
      return decoder_layer(plan, {.attention = attention(plan, i, llama4_attention(layers, i)),
                                  .mlp = plan.model.experts.in_layer[i] ? std::make_unique<DenseMixture>(plan)
                                                                        : gated_mlp(plan, plan.model.intermediate),
                                  .mlp_name = "feed_forward",
                                  .keeps_attended = true});
    };
    return rotary_body(plan, {.layer = layer});
  };
  return model;
}

Architecture read_llama4(const ModelConfig& config) {
  Architecture model = with_tower(read_llama4_text(config.section("text_config")), config, read_llama4_tower(config));
  model.body_name = "language_model.model";
  model.lora_targets = "q_proj v_proj";
  return model;
}

}  // namespace willfit
