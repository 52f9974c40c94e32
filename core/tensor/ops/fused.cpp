// Liger Kernel's ops/rms_norm.py, swiglu.py, geglu.py and cross_entropy.py.
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {

Tensor fused_rms_norm(const Tensor& input, const Tensor& weight, bool overwrites_gradient) {
  const Tensor x = contiguous(input);
  Op op("fused rms_norm", x, weight);
  Tensor y = op.like(x);
  const Tensor scales = op.empty({x.shape().with(-1, 1), DType::float32});
  for (const Tensor& tensor : {x, weight, scales}) op.save(tensor);
  return op.finish(std::move(y), [overwrites_gradient](Backward& step) {
    const Tensor gradient = contiguous(step.grad);
    step.pass(0, overwrites_gradient ? gradient : step.temporary(gradient.layout()));
    step.make(1);
  });
}

Tensor fused_gate(const Tensor& gate, const Tensor& up) {
  const Tensor first = contiguous(gate);
  const Tensor second = contiguous(up);
  Op op("fused gate", first, second);
  Tensor y = op.like(first);
  op.save(first);
  op.save(second);
  return op.finish(std::move(y), [](Backward& step) {
    for (int i = 0; i < 2; ++i) step.pass(i, step.overwrite(1 - i, {step.grad.shape(), step.grad.dtype()}));
  });
}

Tensor fused_cross_entropy(const Tensor& logits) {
  Op op("fused cross_entropy", logits);
  op.save(logits);
  return op.finish(op.empty({{}, logits.dtype()}),
                   [](Backward& step) { step.pass(0, step.overwrite(0, {step.shape(0), step.dtype(0)})); });
}

}  // namespace willfit
