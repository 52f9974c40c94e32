// transformers' Qwen3NextGatedDeltaNet and Qwen3_5GatedDeltaNet.
#include "models/blocks/linear.h"
#include "models/recurrent/delta_rule.h"
#include "models/recurrent/recurrent.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

class GatedDeltaNet : public Module {
 public:
  GatedDeltaNet(const Blueprint& plan, const DeltaShapes& shapes)
      : code_(plan.code.recurrence),
        shapes_(shapes),
        step_bias_(add_parameter(plan.runtime, "dt_bias", {{shapes.value_heads}, plan.dtype}, Parameter::Kind::vector)),
        rate_(add_parameter(plan.runtime, "A_log", step_bias_.layout(), Parameter::Kind::vector)),
        convolution_(
            add_child("conv1d", std::make_unique<CausalConvolution>(plan, shapes.channels(), shapes.kernel, false))) {
    const auto project = [&](const char* name, int64_t width) {
      projections_.push_back(&add_child(name, make_linear(plan, plan.model.hidden, width)));
    };
    if (shapes.projects_together) {
      project("in_proj_qkvz", shapes.channels() + shapes.values());
      project("in_proj_ba", 2 * shapes.value_heads);
    }
    const bool fuses_norm = code_.fuses_scan && code_.binds_kernels;
    auto norm = std::make_unique<GatedNorm>(
        plan, fuses_norm ? GatedNorm::Kind::gates_result_fused : GatedNorm::Kind::gates_result, shapes.value_width);
    gate_ = &norm->gate;
    norm_ = &add_child("norm", std::move(norm));
    output_ = &add_child("out_proj", make_linear(plan, shapes.values(), plan.model.hidden));
    if (shapes.projects_together) return;
    project("in_proj_qkv", shapes.channels());
    project("in_proj_z", shapes.values());
    project("in_proj_b", shapes.value_heads);
    project("in_proj_a", shapes.value_heads);
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const Tensor x = without_padding(input, pass);
    Projected projected = shapes_.projects_together ? project_together(x, pass) : project_apart(x, pass);
    projected.mixed = (*convolution_)(projected.mixed, pass);
    DeltaInputs inputs = inputs_of(projected);
    projected.pieces = {};
    if (!code_.scan_repeats_heads) inputs.repeat_heads();

    Scanned scanned = pass.past > 0 ? step(inputs) : scan(inputs, pass.cache != nullptr);
    Tensor y = code_.joins_outputs && pass.past == 0 ? cat(scanned.output, {}, 1) : std::move(scanned.output);
    cache_state(pass, inputs.state());
    const Shape rows{y.elements() / shapes_.value_width, shapes_.value_width};
    y = reshape(y, rows);
    *gate_ = projected.gate = reshape(projected.gate, rows);
    y = (**norm_)(y, pass);
    return (**output_)(reshape(y, x.shape().with(2, shapes_.values())), pass);
  }

 private:
  struct Projected {
    Tensor mixed;  // queries, keys and values
    Tensor gate;
    Tensor beta;
    Tensor step;
    std::array<Tensor, 2> whole;   // where the above are cut from these
    std::array<Tensor, 3> pieces;  // of `mixed`
  };

  Projected project_apart(const Tensor& x, Pass& pass) const {
    const auto project = [&](size_t i) { return (**projections_[i])(x, pass); };
    return {project(0), project(1), project(2), project(3)};
  }

  // Each key head's share of every part lies together.
  Projected project_together(const Tensor& x, Pass& pass) const {
    const auto flat = [&](const Tensor& t) { return reshape(t, x.shape().with(2, t.size(2) * t.size(3))); };
    const auto by_key_head = [&](const Tensor& t) { return Split(in_heads(t, shapes_.key_heads)); };
    Projected projected{.whole = {(**projections_[0])(x, pass), (**projections_[1])(x, pass)}};
    const int64_t group = shapes_.value_heads / shapes_.key_heads;
    const Split wide = by_key_head(projected.whole[0]);
    const Split narrow = by_key_head(projected.whole[1]);
    projected.pieces[2] = flat(wide.take(group * shapes_.value_width));
    projected.gate = flat(wide.take(group * shapes_.value_width));
    projected.beta = flat(narrow.take(group));
    projected.step = flat(narrow.take(group));
    for (size_t i = 0; i < 2; ++i) projected.pieces[i] = flat(wide.take(shapes_.key_width));
    projected.mixed = cat(projected.pieces, -1);
    return projected;
  }

  DeltaInputs inputs_of(const Projected& projected) const {
    const Split pieces(projected.mixed);
    DeltaInputs inputs{in_heads(pieces.take(shapes_.keys()), shapes_.key_heads),
                       in_heads(pieces.take(shapes_.keys()), shapes_.key_heads),
                       in_heads(pieces.take(shapes_.values()), shapes_.value_heads)};
    inputs.beta = unsqueeze(sigmoid(projected.beta));
    const Tensor rate = negative_exp(rate_);
    Tensor step = to(projected.step, DType::float32);
    step = add(step, step_bias_);
    step = softplus(step);
    inputs.decay = unsqueeze(mul(rate, step));
    return inputs;
  }

  Scanned step(const DeltaInputs& inputs) const {
    return code_.fuses_scan ? fused_delta_rule_step(inputs) : delta_rule_step(inputs);
  }

  Scanned scan(DeltaInputs inputs, bool returns_state) const {
    for (Tensor* x : {&inputs.query, &inputs.key, &inputs.value, &inputs.beta, &inputs.decay}) {
      if (code_.joins_outputs) *x = slice(*x, 1, x->size(1));
    }
    return code_.fuses_scan ? fused_delta_rule(inputs, returns_state)
                            : chunked_delta_rule(inputs, code_, returns_state);
  }

  const ModelCode::Recurrence& code_;
  DeltaShapes shapes_;
  const Tensor& step_bias_;
  const Tensor& rate_;
  Slot& convolution_;
  std::vector<Slot*> projections_;
  Tensor* gate_ = nullptr;
  Slot* norm_ = nullptr;
  Slot* output_ = nullptr;
};

}  // namespace

Mixer DeltaShapes::mixer() const {
  return {.kind = Mixer::Kind::recurrent,
          .heads = value_heads,
          .width = value_width,
          .convolution = checked_product(channels(), kernel - 1),
          .state = checked_product(values(), key_width)};
}

Slot gated_delta_net(const Blueprint& plan, const DeltaShapes& shapes) {
  return std::make_unique<GatedDeltaNet>(plan, shapes);
}

}  // namespace willfit
