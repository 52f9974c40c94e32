// megatron/core/ssm/gated_delta_net.py, over flash-linear-attention's kernels.
#include "megatron/adapters.h"
#include "megatron/blocks.h"
#include "models/recurrent/delta_rule.h"
#include "models/recurrent/recurrent.h"
#include "tensor/op.h"
#include "tensor/ops.h"
#include "tensor/scan_ops.h"

namespace willfit::megatron {
namespace {

// A kernel whose result is as large as its first input, and which saves its inputs.
Tensor saving_inputs(const char* name, const Tensor& x, const Tensor& other = {}) {
  Op op(name, x, other);
  op.save(x);
  op.save(other);
  return op.finish(op.empty({x.shape(), x.dtype()}), [](Backward& step) {
    step.make(0);
    step.make(1);
  });
}

class DeltaNet final : public Module {
 public:
  DeltaNet(Rank& rank, const DeltaShapes& whole) : rank_(rank), shapes_(whole) {
    shapes_.key_heads = ceil_div(whole.key_heads, rank.degrees.tensor);
    shapes_.value_heads = shapes_.key_heads * (whole.value_heads / whole.key_heads);
    const auto add_vector = [&](std::string_view name, int64_t width) {
      add_parameter(rank.runtime, name, {{width}, rank.options.dtype}, Parameter::Kind::vector);
    };
    add_vector("dt_bias", shapes_.value_heads);
    add_vector("A_log", shapes_.value_heads);
    add_vector("conv1d.weight", shapes_.channels() * shapes_.kernel);
    add_vector("out_norm.weight", shapes_.value_width);
    const Linear::Plan in{.in = rank.model.hidden,
                          .out = shapes_.channels() + shapes_.values() + 2 * shapes_.value_heads,
                          .split = Linear::Split::columns,
                          .has_norm = true};
    const Linear::Plan out{.in = shapes_.values(), .out = rank.model.hidden, .split = Linear::Split::rows};
    in_ = add_child("in_proj", make_linear(rank, "in_proj", in)).get();
    out_ = add_child("out_proj", make_linear(rank, "out_proj", out)).get();
  }

 private:
  // The context ranks trade tokens for heads. Sizes stay, so the shapes are left as they are.
  Tensor exchanged(const Tensor& x) const {
    const int64_t ranks = rank_.degrees.context;
    return ranks > 1 ? redistribute("exchanged heads", x, x.size(0), rank_, ranks) : x;
  }

  DeltaInputs inputs_of(const Tensor& convolved) const {
    const Split pieces(convolved);
    const auto normalized = [&] {
      return saving_inputs("l2norm", contiguous(in_heads(pieces.take(shapes_.keys()), shapes_.key_heads)));
    };
    DeltaInputs inputs{normalized(), normalized(), in_heads(pieces.take(shapes_.values()), shapes_.value_heads)};
    inputs.repeat_heads();
    return inputs;
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor projected = (*in_)(x, pass);
    projected = transpose(exchanged(projected), 0, 1);
    const Split pieces(projected);
    const Tensor convolved = saving_inputs("causal_conv1d", contiguous(pieces.take(shapes_.channels())));
    const Tensor gate = contiguous(pieces.take(shapes_.values()));
    DeltaInputs inputs = inputs_of(convolved);
    inputs.beta = unsqueeze(sigmoid(pieces.take(shapes_.value_heads)));
    inputs.decay = unsqueeze(softplus(to(pieces.take(shapes_.value_heads), DType::float32)));
    const Tensor scanned = reshape(fused_delta_rule(inputs, false).output, gate.shape());
    Tensor y = saving_inputs("gated norm", scanned, gate);
    y = contiguous(transpose(y, 0, 1));
    y = exchanged(y);
    return (*out_)(y, pass);
  }

 private:
  Rank& rank_;
  DeltaShapes shapes_;
  Module* in_;
  Module* out_;
};

}  // namespace

Slot make_delta_net(Rank& rank, const Delta& delta) {
  return std::make_unique<DeltaNet>(
      rank, DeltaShapes{delta.key_heads, delta.key_width, delta.value_heads, delta.value_width, delta.kernel});
}

}  // namespace willfit::megatron
