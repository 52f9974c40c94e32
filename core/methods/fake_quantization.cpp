// torchao's quantization/qat/fake_quantizer.py, prototype/qat and prototype/custom_fp_utils.py.
#include "methods/fake_quantization.h"

#include <array>

#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// The tensors of four bytes and of one that a conversion holds at its peak. Compiled code has none.
struct Conversion {
  int words;
  int bytes;
};
constexpr Conversion to_4_bits{.words = 7, .bytes = 5};
constexpr Conversion from_4_bits{.words = 6, .bytes = 6};

Tensor convert(Runtime& runtime, const Conversion& conversion, int64_t elements, const Layout& result) {
  const auto part = counted_as(runtime, Part::weight_copies);
  std::array<Tensor, 12> steps;
  for (int i = 0; runtime.scope.compiled_at == 0 && i < conversion.words + conversion.bytes; ++i) {
    steps.at(i) = runtime.empty({{elements}, i < conversion.words ? DType::int32 : DType::uint8}, "FP4 conversion");
  }
  return runtime.empty(result, "FP4 operand");
}

// With a scale of one byte for each 16 values.
Tensor in_4_bit_floats(const Tensor& x) {
  const Layout packed({ceil_div(x.elements(), 2) + ceil_div(x.elements(), 16)}, DType::uint8);
  return convert(x.runtime(), to_4_bits, x.elements(), packed);
}

Tensor rounded_by_token(const Tensor& x) {
  Tensor y = mul(x, x.runtime().empty({x.shape().with(-1, 1), DType::float32}, "scales"));
  y = add_scalar(y);
  y = clamp(y);
  y = to(y, x.dtype());
  return mul_scalar(y);
}

// The scales keep their graph, so each step saves its operand.
Tensor rounded_by_group(const Tensor& weight) {
  const auto part = counted_as(weight.runtime(), Part::weight_copies);
  const Tensor wide = to(weight, DType::float32);
  const Tensor scale = logsumexp(wide);  // stands for amax and amin, which save the same
  Tensor y = mul(add(wide, scale), scale);
  y = clamp(y);
  y = add_scalar(y);
  y = mul(y, scale);
  return to(y, weight.dtype());
}

}  // namespace

Tensor product_of_rounded(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor input = rounded_by_token(x);
  return linear(input, rounded_by_group(weight), bias);
}

Tensor product_in_4_bit_floats(const Tensor& x, const Tensor& weight) {
  Op op("FP4 linear", x, weight);
  op.save(in_4_bit_floats(x));
  op.save(in_4_bit_floats(weight));
  const double flops = 2 * static_cast<double>(x.elements()) * static_cast<double>(weight.size(0));
  op.count(flops);
  op.runtime.use_blas();
  const Layout result(x.shape().with(-1, weight.size(0)), x.dtype());
  return op.finish(op.empty(result), [flops, inner = x.size(-1)](Backward& step) {
    const auto unpacked = [&](const Shape& shape) {
      return convert(step.runtime, from_4_bits, shape.elements(), {shape, step.grad.dtype()});
    };
    const Tensor input = unpacked(step.grad.shape().with(-1, inner));
    const Tensor matrix = unpacked({step.grad.size(-1), inner});
    step.runtime.work.flops += 2 * flops;
    step.make(0);
    step.make(1);
  });
}

}  // namespace willfit
