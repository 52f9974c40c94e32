#include "tensor/autocast.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// Each operand is saved only for the other's gradient.
void save_operands(const Op& op, const Tensor& a, const Tensor& b) {
  if (op.needs_grad(0)) op.save(b);
  if (op.needs_grad(1)) op.save(a);
}

// A multiplication and an addition for each term. The output counts one more.
double product_flops(const Layout& output, int64_t inner) {
  return static_cast<double>(output.elements) * static_cast<double>(2 * inner - 1);
}

Tensor multiply(Op& op, const Layout& output, int64_t inner) {
  op.count(product_flops(output, inner));
  Tensor y = op.empty(output);
  op.runtime.use_blas();
  return y;
}

// The gradient of one operand is a product of the same cost.
void multiply_back(Backward& step, int input, int64_t inner) {
  if (!step.needs(input)) return;
  step.runtime.work.flops += product_flops(step.grad.layout(), inner);
  step.make(input);
  step.runtime.use_blas();
}

// One node for what PyTorch does in several: flatten the rows, transpose the weight, `mm` or `addmm`, and unflatten.
// Those views matter in backward, where a gradient that is a view is never added to in place.
Tensor affine(const Tensor& input, const Tensor& full_weight, const Tensor& full_bias, bool weight_is_transposed) {
  const Tensor bias = autocast_to_half(full_bias);
  const Tensor weight = autocast_to_half(full_weight);
  const Tensor cast = autocast_to_half(input);
  const int64_t inner = cast.size(-1);
  const bool flattens = cast.layout().contiguous || cast.layout().viewed_as({cast.elements() / inner, inner});
  const Tensor x = flattens ? cast : contiguous(cast);

  Op op("linear", x, weight, bias);
  save_operands(op, x, weight);
  if (op.runtime.linears_save_input && weight_is_transposed && !op.needs_grad(1)) op.save(x);
  Tensor y = multiply(op, {x.shape().with(-1, weight.size(weight_is_transposed ? 0 : 1)), x.dtype()}, inner);
  if (const int64_t bytes = op.runtime.context().setup().blas_lt_workspace; bias && bytes > 0) {
    const auto part = counted_as(op.runtime, Part::workspace);
    op.runtime.scratch(bytes, "cuBLASLt workspace");
  }
  return op.finish(std::move(y), [inner, weight_is_transposed, biased = static_cast<bool>(bias)](Backward& step) {
    const Layout& layout = step.grad.layout();
    if (!layout.contiguous && !layout.viewed_as({layout.elements / layout.shape[-1], layout.shape[-1]})) {
      step.grad = contiguous(step.grad);
    }
    multiply_back(step, biased ? 0 : 1, inner);
    multiply_back(step, biased ? 1 : 0, inner);
    step.make(2);
    if (step.results[0]) step.results[0]->is_view = step.shape(0).rank() > 2;
    if (step.results[1]) step.results[1]->is_view = weight_is_transposed;
  });
}

Tensor batched(const char* name, const Tensor& a, const Tensor& b, const Tensor& base) {
  Op op(name, a, b, base);
  save_operands(op, a, b);
  const int64_t inner = a.size(-1);
  return op.finish(multiply(op, {a.shape().with(-1, b.size(-1)), a.dtype()}, inner), [inner](Backward& step) {
    multiply_back(step, 1, inner);
    multiply_back(step, 0, inner);
    step.pass(2, step.grad);
  });
}

Tensor as_matrices(const Tensor& x) {
  return reshape(x, {x.elements() / (x.size(-2) * x.size(-1)), x.size(-2), x.size(-1)});
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) { return affine(x, weight, bias, true); }
Tensor addmm(const Tensor& x, const Tensor& weight, const Tensor& bias) { return affine(x, weight, bias, false); }

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Tensor right = autocast_to_half(b);
  const Tensor left = autocast_to_half(a);
  const Tensor left_matrices = as_matrices(left);
  const Tensor right_matrices = as_matrices(right);
  return reshape(batched("matmul", left_matrices, right_matrices, {}), a.shape().with(-1, b.size(-1)));
}

Tensor baddbmm(const Tensor& base, const Tensor& a, const Tensor& b) { return batched("baddbmm", a, b, base); }

Tensor grouped_linear(const Tensor& input, const Tensor& weights) {
  const Tensor x = to(input, weights.dtype());
  Op op("grouped_mm", x, weights);
  save_operands(op, x, weights);
  const int64_t inner = x.size(-1);
  return op.finish(multiply(op, {x.shape().with(-1, weights.size(1)), x.dtype()}, inner), [inner](Backward& step) {
    multiply_back(step, 1, inner);
    multiply_back(step, 0, inner);
  });
}

}  // namespace willfit
