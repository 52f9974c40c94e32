// transformers' NemotronHMamba2Mixer and GraniteMoeHybridMambaLayer.
#include "models/blocks/linear.h"
#include "models/recurrent/mamba_scan.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

// The module that does a wrapper's work is its first child.
const std::list<Parameter>& own_parameters(const Slot& slot) {
  return slot->parameters.empty() ? own_parameters(slot->children.front().slot) : slot->parameters;
}

class Mamba : public Module {
 public:
  Mamba(const Blueprint& plan, const MambaShapes& shapes)
      : code_(plan.code.recurrence),
        shapes_(shapes),
        step_bias_(add_parameter(plan.runtime, "dt_bias", {{shapes.heads}, plan.dtype}, Parameter::Kind::vector)),
        rate_(add_parameter(plan.runtime, "A_log", step_bias_.layout(), Parameter::Kind::vector)),
        skip_(add_parameter(plan.runtime, "D", step_bias_.layout(), Parameter::Kind::vector)),
        convolution_(add_child("conv1d", std::make_unique<CausalConvolution>(plan, shapes.channels(), shapes.kernel,
                                                                             shapes.convolution_bias))),
        input_(
            add_child("in_proj", make_linear(plan, plan.model.hidden, shapes.inner() + shapes.channels() + shapes.heads,
                                             shapes.projection_bias))),
        norm_(add_child(
            "norm", std::make_unique<GatedNorm>(plan, GatedNorm::Kind::gates_input, shapes.inner(), shapes.groups))),
        gate_(dynamic_cast<GatedNorm&>(*norm_).gate),
        output_(add_child("out_proj", make_linear(plan, shapes.inner(), plan.model.hidden, shapes.projection_bias))) {}

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    Tensor x = without_padding(input, pass);
    const Tensor projected = (*input_)(x, pass);
    const bool has_plain_weight = own_parameters(output_).front().kind == Parameter::Kind::matrix;
    if (code_.fuses_scan && pass.training && !pass.cache && has_plain_weight) return in_one_kernel(projected);

    const Split pieces(projected);
    const Tensor gate = pieces.take(shapes_.inner());
    Tensor mixed = (*convolution_)(pieces.take(shapes_.channels()), pass);
    mixed = without_padding(mixed, pass);
    x.reset();
    const Split parts(mixed);
    const int64_t shared = shapes_.groups * shapes_.state;
    const MambaInputs inputs{.x = in_heads(parts.take(shapes_.inner()), shapes_.heads),
                             .b = in_heads(parts.take(shared), shapes_.groups),
                             .c = in_heads(parts.take(shared), shapes_.groups),
                             .dt = pieces.take(shapes_.heads),
                             .a = negative_exp(rate_),
                             .d = skip_,
                             .dt_bias = step_bias_};
    Tensor y = pass.past > 0 ? step(inputs) : scan(inputs, pass);
    gate_ = gate;
    y = (*norm_)(y, pass);
    return (*output_)(to(y, input.dtype()), pass);
  }

 private:
  Tensor in_one_kernel(Tensor projected) const {
    projected = also_reading(also_reading(projected, step_bias_, rate_), skip_);
    const Tensor& weight = own_parameters(output_).front().tensor;
    for (const Slot* slot : {&convolution_, &norm_, &output_}) {
      for (const Parameter& parameter : own_parameters(*slot)) {
        if (&parameter.tensor != &weight) projected = also_reading(projected, parameter.tensor);
      }
    }
    return fused_mamba_layer(projected, weight, shapes_);
  }

  Tensor flattened(const Tensor& y) const { return reshape(y, {y.size(0), y.size(1), shapes_.inner()}); }

  Tensor step(const MambaInputs& inputs) const {
    const Tensor next_state = code_.joins_outputs ? inputs.x.runtime().empty(inputs.state(), "state") : Tensor();
    return flattened(code_.fuses_scan ? clone(inputs.x) : mamba_step(inputs));
  }

  Tensor scan(MambaInputs inputs, const Pass& pass) const {
    for (Tensor* x : {&inputs.x, &inputs.dt, &inputs.b, &inputs.c}) {
      if (code_.joins_outputs) *x = slice(*x, 1, x->size(1));
    }
    Scanned scanned =
        code_.fuses_scan ? fused_mamba_scan(inputs, shapes_) : chunked_mamba_scan(inputs, shapes_.chunk, code_);
    if (!pass.cache) scanned.state.reset();
    const Tensor y = code_.joins_outputs ? cat(flattened(scanned.output), {}, 1) : flattened(scanned.output);
    cache_state(pass, inputs.state());
    return y;
  }

  const ModelCode::Recurrence& code_;
  MambaShapes shapes_;
  const Tensor& step_bias_;
  const Tensor& rate_;
  const Tensor& skip_;
  Slot& convolution_;
  Slot& input_;
  Slot& norm_;
  Tensor& gate_;
  Slot& output_;
};

}  // namespace

Mixer MambaShapes::mixer() const {
  return {.kind = Mixer::Kind::recurrent,
          .heads = heads,
          .width = width,
          .convolution = checked_product(channels(), kernel - 1),
          .state = checked_product(inner(), state)};
}

Slot mamba(const Blueprint& plan, const MambaShapes& shapes) { return std::make_unique<Mamba>(plan, shapes); }

}  // namespace willfit
