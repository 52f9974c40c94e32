// bitsandbytes' nn/modules.py and autograd/_functions.py.
#include "methods/quantization.h"

#include <algorithm>

#include "base/text.h"
#include "methods/packed_layers.h"
#include "methods/torchao.h"
#include "models/blocks/experts.h"
#include "models/blocks/linear.h"
#include "models/packing.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

constexpr int64_t weights_per_scale = 64;

WeightFormat format_for(const Quantization& options) {
  return {.kind = WeightFormat::Kind::bitsandbytes,
          .bits = options.bits,
          .double_quantization = options.double_quantization};
}

class PackedLinear : public QuantizedLinear {
 protected:
  PackedLinear(const Linear& original, const Quantization& options, DType storage)
      : runtime(original.weight.runtime()),
        whole({original.out_features, original.in_features}, original.weight.dtype()) {
    in_features = original.in_features;
    out_features = original.out_features;
    base = options.bits == 4 ? LoraBase::four_bits : LoraBase::cast_by_autocast;
    add_parameter(runtime, "weight", {{ceil_div(whole.elements * options.bits, 8 * size_of(storage))}, storage},
                  Parameter::Kind::packed);
    parameters.back().count = whole.elements;
    if (original.bias) add_parameter(runtime, "bias", original.bias.layout(), Parameter::Kind::vector);
    const std::vector<StoredTensor> stored = stored_tensors(format_for(options), whole.shape);
    for (size_t i = 1; i < stored.size(); ++i)
      add_parameter(runtime, stored[i].name, stored[i].layout, Parameter::Kind::buffer);
  }

  // The weight comes to the card whole, and is packed there.
  void load_from(DType dtype) {
    const Tensor original = parameters.front().tensor.has_memory() ? Tensor() : copy_of_weight(dtype);
    Module::load();
  }

  Tensor copy_of_weight(DType dtype) const {
    const auto part = counted_as(runtime, Part::weight_copies);
    Tensor copy = runtime.empty({whole.shape, dtype}, "unpacked weight");
    copy->is_weight = true;
    return copy;
  }

  Runtime& runtime;
  const Layout whole;
};

class Linear4bit : public PackedLinear {
 public:
  Linear4bit(const Linear& original, const Quantization& options)
      : PackedLinear(original, options, options.storage), options_(options) {
    options_.skipped.clear();
  }

  void load() override { options_.comes_packed ? Module::load() : load_from(whole.dtype); }

 protected:
  Tensor forward(const Tensor& x, Pass& /*pass*/) override {
    if (std::exchange(options_.input_sets_compute_dtype, false) && x.dtype() != DType::float16) {
      options_.compute_dtype = x.dtype();
    }
    const Tensor input = to(x, options_.compute_dtype);
    return to(multiply(input), x.dtype());
  }

 private:
  // The whole weight is unpacked in forward and again in backward. The input is not saved.
  Tensor multiply(const Tensor& x) const {
    Op op("4-bit matmul", x);
    op.keep(parameters.front().tensor);  // a view, which outlives a release by ZeRO-3
    const auto grad_mode = no_grad(runtime);
    const Tensor weight = unpacked(options_.unpacks_to_input_dtype ? x.dtype() : whole.dtype, x.dtype());
    return op.finish(linear(x, weight, {}), [this](Backward& step) {
      const Tensor again = unpacked(whole.dtype, step.grad.dtype());
      step.pass(0, addmm(step.grad, again, {}));
    });
  }

  Tensor unpacked(DType first, DType then) const {
    Tensor scales;
    if (options_.double_quantization) {
      scales = runtime.empty({{ceil_div(whole.elements, weights_per_scale)}, DType::float32}, "unpacked scales");
    }
    const Tensor weight = copy_of_weight(first);
    scales.reset();
    return to(weight, then);
  }

  Quantization options_;
};

// LLM.int8. The columns that it multiplies in 16 bits depend on the data, are few, and are left out.
class Linear8bit : public PackedLinear {
 public:
  Linear8bit(const Linear& original, const Quantization& options)
      : PackedLinear(original, options, DType::uint8), comes_packed_(options.comes_packed) {}

  void load() override { comes_packed_ ? Module::load() : load_from(DType::float16); }

 protected:
  Tensor forward(const Tensor& x, Pass& /*pass*/) override {
    Op op("8-bit matmul", x);
    const auto grad_mode = no_grad(runtime);
    const Tensor packed = pack_rows(x, op);
    const Tensor sums = op.empty({x.shape().with(-1, out_features), DType::int32});
    op.count(2 * static_cast<double>(sums.elements()) * static_cast<double>(in_features));
    op.keep(x);
    return op.finish(to(op.empty({sums.shape(), DType::float16}), x.dtype()), [this](Backward& step) {
      const Tensor weight = copy_of_weight(step.dtype(0));
      step.pass(0, addmm(to(step.grad, step.dtype(0)), weight, {}));
    });
  }

 private:
  static Tensor pack_rows(const Tensor& x, Op& op) {
    const Tensor half = to(x, DType::float16);
    Tensor packed = op.empty({x.shape(), DType::int8});
    const Tensor magnitudes = op.like(half);
    op.empty({x.shape(), DType::boolean});  // which of them are outliers
    return packed;
  }

  bool comes_packed_;
};

// Axolotl's monkeypatch/moe_quant.py. Each use unpacks all experts of a projection, and the matmul saves them.
class PackedExperts : public ExpertWeights {
 public:
  PackedExperts(const ExpertWeights& original, const Quantization& options) : ExpertWeights(original.whole) {
    Runtime& runtime = original.parameters.front().tensor.runtime();
    add_parameter(runtime, "", {{ceil_div(whole.elements * options.bits, 8)}, DType::uint8}, Parameter::Kind::packed);
    parameters.back().count = whole.elements;
    const int64_t scales = ceil_div(whole.elements, options.bits == 4 ? weights_per_scale : whole.shape[-1]);
    const DType dtype = options.bits == 4 && options.double_quantization ? DType::uint8 : DType::float32;
    add_parameter(runtime, "absmax", {{scales}, dtype}, Parameter::Kind::buffer);
  }

  void load() override {
    const Tensor& packed = parameters.front().tensor;
    const Tensor original = packed.has_memory() ? Tensor() : unpacked(packed.runtime());
    Module::load();
  }

 protected:
  Tensor forward(const Tensor& x, Pass& /*pass*/) override { return unpacked(x.runtime()); }

 private:
  Tensor unpacked(Runtime& runtime) const {
    const auto part = counted_as(runtime, Part::weight_copies);
    return runtime.empty(whole, "unpacked weight");
  }
};

bool is_skipped(std::string_view path, const Quantization& options) {
  if (options.checkpoint && !options.checkpoint->format_of(path)) return true;
  if (options.skipped.empty()) return false;
  const std::string dotted = text(".{}.", path);
  return std::ranges::any_of(
      options.skipped, [&](const std::string& piece) { return dotted.find(text(".{}.", piece)) != std::string::npos; });
}

}  // namespace

void quantize(CausalLm& model, const Quantization& options) {
  for_each_slot(model, [&](std::string_view path, Slot& slot) {
    if (slot->parameters.empty() || is_skipped(path, options)) return;
    if (const auto* experts = dynamic_cast<ExpertWeights*>(slot.get()); experts && options.covers_fused_experts) {
      slot = options.splits_experts ? stored_experts(*experts, format_for(options))
                                    : std::make_unique<PackedExperts>(*experts, options);
    }
    const auto* original = dynamic_cast<Linear*>(slot.get());
    if (!original || &slot == &model.head || original->form == Linear::Form::bare ||
        original->form == Linear::Form::convolution)
      return;
    if (options.torchao != Quantization::Torchao::off) {
      slot = nf4_linear(*original, options.torchao == Quantization::Torchao::compiled);
    } else if (options.bits == 4) {
      slot = std::make_unique<Linear4bit>(*original, options);
    } else {
      slot = std::make_unique<Linear8bit>(*original, options);
    }
  });
}

}  // namespace willfit
