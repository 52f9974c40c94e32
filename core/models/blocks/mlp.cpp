#include "models/blocks/mlp.h"

#include "tensor/ops.h"

namespace willfit {
namespace {

// 0.5 * x * (1 + tanh(c * (x + 0.044715 * x**3))), op by op, as `gelu_new` is.
Tensor gelu_written_out(const Tensor& x) {
  const Tensor half = mul_scalar(x);
  Tensor y = pow(x);
  y = mul_scalar(y);
  y = add(x, y);
  y = mul_scalar(y);
  y = tanh(y);
  y = add_scalar(y);
  return mul(half, y);
}

// x * sigmoid(1.702 * x).
Tensor quick_gelu(const Tensor& x) {
  Tensor y = mul_scalar(x);
  y = sigmoid(y);
  return mul(x, y);
}

class GatedMlp : public Module {
 public:
  GatedMlp(const Blueprint& plan, int64_t width, const MlpNames& names, bool clamps = false)
      : activation_(plan.model.activation),
        clamps_(clamps),
        fused_(plan.code.fuses_gate),
        gate_(add_child(names[0], make_linear(plan, plan.model.hidden, width, plan.model.mlp_bias))),
        up_(add_child(names[1], make_linear(plan, plan.model.hidden, width, plan.model.mlp_bias))),
        down_(add_child(names[2], make_linear(plan, width, plan.model.hidden, plan.model.mlp_bias))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor y = (*gate_)(x, pass);
    if (clamps_) {
      y = clamp(y);
      const Tensor up = clamp((*up_)(x, pass));
      return (*down_)(mul(activate(activation_, y), up), pass);
    }
    if (!fused_) y = activate(activation_, y);
    y = (fused_ ? fused_gate : mul)(y, (*up_)(x, pass));
    return (*down_)(y, pass);
  }

 private:
  Activation activation_;
  bool clamps_;
  bool fused_;
  Slot& gate_;
  Slot& up_;
  Slot& down_;
};

class FusedGatedMlp : public Module {
 public:
  FusedGatedMlp(const Blueprint& plan, int64_t width, const std::array<const char*, 2>& names)
      : model_(plan.model),
        width_(width),
        fused_(plan.code.fuses_gate),
        gate_up_(add_child(names[0], make_linear(plan, model_.hidden, 2 * width))),
        down_(add_child(names[1], make_linear(plan, width, model_.hidden))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Split halves((*gate_up_)(x, pass));
    const Tensor gate = halves.take(width_);
    Tensor y = halves.take(width_);
    y = fused_ ? fused_gate(gate, y) : mul(y, activate(model_.activation, gate));
    return (*down_)(y, pass);
  }

 private:
  const Architecture& model_;
  int64_t width_;
  bool fused_;
  Slot& gate_up_;
  Slot& down_;
};

class PlainMlp : public Module {
 public:
  PlainMlp(const Blueprint& plan, Linear::Form form, const std::array<const char*, 2>& names, bool has_bias,
           int64_t width)
      : model_(plan.model),
        up_(add_child(names[0], make_linear(plan, model_.hidden, width, has_bias, form))),
        down_(add_child(names[1], make_linear(plan, width, model_.hidden, has_bias, form))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor y = (*up_)(x, pass);
    y = activate(model_.activation, y);
    return (*down_)(y, pass);
  }

 private:
  const Architecture& model_;
  Slot& up_;
  Slot& down_;
};

}  // namespace

Tensor activate(Activation activation, const Tensor& x) {
  switch (activation) {
    case Activation::silu: return silu(x);
    case Activation::gelu: return gelu(x);
    case Activation::gelu_written_out: return gelu_written_out(x);
    case Activation::quick_gelu: return quick_gelu(x);
    case Activation::relu2: return pow(relu(x));
    case Activation::relu: break;
  }
  return relu(x);
}

Slot gated_mlp(const Blueprint& plan, int64_t intermediate, const MlpNames& names) {
  return std::make_unique<GatedMlp>(plan, intermediate, names);
}

Slot clamped_gated_mlp(const Blueprint& plan, int64_t intermediate) {
  return std::make_unique<GatedMlp>(plan, intermediate, usual_mlp_names, true);
}

Slot fused_gated_mlp(const Blueprint& plan, int64_t intermediate, const std::array<const char*, 2>& names) {
  return std::make_unique<FusedGatedMlp>(plan, intermediate, names);
}

Slot plain_mlp(const Blueprint& plan, Linear::Form form, const std::array<const char*, 2>& names, bool has_bias,
               int64_t intermediate) {
  return std::make_unique<PlainMlp>(plan, form, names, has_bias,
                                    intermediate > 0 ? intermediate : plan.model.intermediate);
}

}  // namespace willfit
