// PEFT's tuners/oft/layer.py.
#include "methods/lora_layers.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// It turns blocks of its input, and leaves the base as it is.
class RotatedLinear : public Adapted {
 public:
  RotatedLinear(Slot base, int64_t block, const LoraShape& shape)
      : block_(block),
        blocks_(ceil_div(shape.in, block)),
        base_(add_child("base_layer", std::move(base))),
        angles_(add_parameter(base_->parameters.front().tensor.runtime(), "oft_R",
                              {{blocks_, block * (block - 1) / 2}, DType::float32}, Parameter::Kind::matrix)) {
    update = {{shape.out, shape.in}, DType::float32};
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    if (!pass.adapters_on) return (*base_)(input, pass);
    Tensor x = to(input, angles_.dtype());
    x = rotated(x);
    return (*base_)(to(x, input.dtype()), pass);
  }

 private:
  // The Cayley transform, by five terms of a Neumann series.
  Tensor rotation() const {
    Op op("skew", angles_);
    const Tensor skew =
        op.finish(op.empty({{blocks_, block_, block_}, angles_.dtype()}), [](Backward& step) { step.make(0); });
    Tensor result = clone(skew);
    Tensor power = skew;
    for (int i = 0; i < 3; ++i) {
      power = matmul(power, skew);
      result = add_into(result, power);
    }
    return result;
  }

  // Its einsum is one product for each block.
  Tensor rotated(const Tensor& x) const {
    const int64_t tokens = x.elements() / x.size(-1);
    const Tensor whole = pad(x, block_);
    Tensor y = matmul(transpose(reshape(whole, {tokens, blocks_, block_}), 0, 1), rotation());
    y = reshape(transpose(y, 0, 1), whole.shape());
    return to(y.size(-1) == x.size(-1) ? y : slice(y, -1, x.size(-1)), x.dtype());
  }

  int64_t block_;
  int64_t blocks_;
  Slot& base_;
  const Tensor& angles_;
};

}  // namespace

Slot rotated_linear(Slot base, int64_t block, const LoraShape& shape) {
  return std::make_unique<RotatedLinear>(std::move(base), block, shape);
}

}  // namespace willfit
