// torchao's dtypes/nf4tensor.py, quantization/qat and float8/float8_linear.py.
#include "methods/torchao.h"

#include <array>
#include <utility>

#include "methods/fake_quantization.h"
#include "methods/quantization.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// get_original_weight looks each half of a byte up by an int64 index, and holds every step until it returns.
Tensor unpack_nf4(Runtime& runtime, const Layout& weight, bool is_compiled) {
  const auto part = counted_as(runtime, Part::weight_copies);
  if (is_compiled) return runtime.empty(weight, "unpacked weight");
  const auto half = [&](DType dtype) { return runtime.empty({{weight.elements / 2}, dtype}, "unpacking NF4"); };
  const std::array steps{half(DType::int64), half(DType::int64), half(weight.dtype),
                         half(weight.dtype), half(weight.dtype), half(weight.dtype)};
  return runtime.empty(weight, "unpacked weight");
}

class Nf4Linear : public QuantizedLinear {
 public:
  Nf4Linear(const Linear& original, bool is_compiled) : is_compiled_(is_compiled) {
    constexpr int64_t block = 64;
    constexpr int64_t scales_in_block = 256;
    in_features = original.in_features;
    out_features = original.out_features;
    base = LoraBase::like_input;
    Runtime& runtime = original.weight.runtime();
    const int64_t count = original.weight.elements();
    const auto add = [&](std::string_view name, const Layout& layout, int64_t weights) {
      add_parameter(runtime, name, layout, Parameter::Kind::packed);
      parameters.back().count = weights;
    };
    add("quantization_factor", {{ceil_div(count, block * scales_in_block)}, original.weight.dtype()}, 0);
    add("weight", {{ceil_div(count, 2)}, DType::uint8}, count);
    add("quantized_scalers", {{ceil_div(count, block)}, DType::int8}, 0);
    if (original.bias) add_parameter(runtime, "bias", original.bias.layout(), Parameter::Kind::vector);
  }

 protected:
  Tensor forward(const Tensor& x, Pass& /*pass*/) override {
    Op op("linear", x);
    const Layout weight({out_features, in_features}, x.dtype());
    const double flops = 2 * static_cast<double>(x.elements()) * static_cast<double>(out_features);
    op.save(parameters.front().tensor);
    const Tensor unpacked = unpack_nf4(op.runtime, weight, is_compiled_);
    op.count(flops);
    op.runtime.use_blas();
    return op.finish(op.empty({x.shape().with(-1, out_features), x.dtype()}),
                     [flops, is_compiled = is_compiled_](Backward& step) {
                       const Layout layout({step.grad.size(-1), step.shape(0)[-1]}, step.dtype(0));
                       const Tensor again = unpack_nf4(step.runtime, layout, is_compiled);
                       step.runtime.work.flops += flops;
                       step.runtime.use_blas();
                       step.make(0);
                     });
  }

 private:
  bool is_compiled_;
};

// It rounds in fp32 and comes back by way of int32. Backward needs a mask of what was not clipped.
Tensor fake_quantized(const Tensor& x) {
  Op op("fake quantize", x);
  const auto part = counted_as(op.runtime, x->is_weight ? Part::weight_copies : op.runtime.scope.part);
  const Tensor rounded = op.empty({x.shape(), DType::float32});
  {
    const Tensor integers = op.empty({x.shape(), DType::int32});
    op.empty(integers.layout());
  }
  Tensor y = op.like(x);
  op.save(op.empty({x.shape(), DType::boolean}));
  return op.finish(std::move(y), [](Backward& step) { step.make(0); });
}

// Both operands are saved as they came, and each product casts its own.
Tensor float8_product(const Tensor& x, const Tensor& weight) {
  Op op("float8 linear", x, weight);
  op.save(x);
  op.save(weight);
  const std::array cast{op.empty({x.shape(), DType::uint8}), op.empty({weight.shape(), DType::uint8})};
  const double flops = static_cast<double>(x.elements()) * static_cast<double>(weight.size(0));  // at twice the speed
  op.count(flops);
  op.runtime.use_blas();
  return op.finish(op.empty({x.shape().with(-1, weight.size(0)), x.dtype()}), [flops](Backward& step) {
    const Tensor gradient = step.temporary({step.grad.shape(), DType::uint8});
    for (int i = 0; i < 2; ++i) {
      if (!step.needs(i)) continue;
      const Tensor other = step.needs(1 - i) ? step.temporary({step.shape(1 - i), DType::uint8}) : Tensor();
      step.runtime.work.flops += flops;
      step.make(i);
    }
  });
}

class RoundedLinear : public Module {
 public:
  RoundedLinear(Slot plain, Rounding kind) : plain_(dynamic_cast<Linear&>(*plain)), kind_(kind) {
    add_child("", std::move(plain));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& /*pass*/) override {
    if (kind_ == Rounding::float8) return float8_product(x, plain_.weight);
    if (kind_ == Rounding::four_bit_floats) return product_in_4_bit_floats(x, plain_.weight);
    if (kind_ == Rounding::integers_in_graph) return product_of_rounded(x, plain_.weight, plain_.bias);
    const Tensor input = fake_quantized(x);
    return linear(input, fake_quantized(plain_.weight), plain_.bias);
  }

 private:
  const Linear& plain_;
  Rounding kind_;
};

}  // namespace

Slot nf4_linear(const Linear& original, bool is_compiled) { return std::make_unique<Nf4Linear>(original, is_compiled); }

void round_operands(CausalLm& model, Rounding kind, bool in_head) {
  if (kind == Rounding::none) return;
  for_each_slot(model, [&](std::string_view path, Slot& slot) {
    const bool is_spared = path.find("lora_") != std::string_view::npos || (&slot == &model.head && !in_head);
    if (dynamic_cast<Linear*>(slot.get()) && !is_spared) slot = std::make_unique<RoundedLinear>(std::move(slot), kind);
  });
}

}  // namespace willfit
