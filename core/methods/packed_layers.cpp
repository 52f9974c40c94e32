// GPTQModel's nn_modules, transformers' integrations/finegrained_fp8.py and mxfp4.py, and compressed-tensors.
#include "methods/packed_layers.h"

#include <algorithm>

#include "methods/quantization.h"
#include "models/blocks/experts.h"
#include "models/blocks/linear.h"
#include "models/packing.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

using StoredKind = WeightFormat::Kind;

Tensor unpacked_copy(Runtime& runtime, const Layout& layout) {
  const auto part = counted_as(runtime, Part::weight_copies);
  return runtime.empty(layout, "unpacked weight");
}

Parameter stored_parameter(Runtime& runtime, const StoredTensor& stored) {
  const Tensor tensor = runtime.meta(stored.layout, {.part = Part::weights});
  tensor->is_weight = true;
  return {.name = stored.name, .tensor = tensor, .kind = Parameter::Kind::buffer};
}

void add_stored(Module& module, Runtime& runtime, const WeightFormat& format, const Shape& weight) {
  for (const StoredTensor& stored : stored_tensors(format, weight)) {
    module.parameters.push_back(stored_parameter(runtime, stored));
  }
  module.parameters.front().kind = Parameter::Kind::packed;
  module.parameters.front().count = weight.elements();
}

// The kernel takes the input in 8 bits, with a scale for each group.
Tensor float8_product(Op& op, const Tensor& x, int64_t out, const WeightFormat& format) {
  const Tensor packed = op.empty({x.shape(), DType::uint8});
  const int64_t groups = format.group > 0 ? ceil_div(x.size(-1), format.group) : 1;
  const Tensor scales = op.empty({x.shape().with(-1, groups), DType::float32});
  op.count(2 * static_cast<double>(x.elements()) * static_cast<double>(out));
  return op.empty({x.shape().with(-1, out), x.dtype()});
}

// Backward unpacks the whole weight.
class StoredLinear : public QuantizedLinear {
 public:
  StoredLinear(const Linear& original, const WeightFormat& format, bool is_awq) : format_(format), is_awq_(is_awq) {
    in_features = original.in_features;
    out_features = original.out_features;
    base = is_awq ? LoraBase::cast_by_autocast : LoraBase::packed;
    Runtime& runtime = original.weight.runtime();
    add_stored(*this, runtime, format, {out_features, in_features});
    if (!original.bias) return;
    add_parameter(runtime, "bias", original.bias.layout(), Parameter::Kind::packed);
  }

 protected:
  Tensor forward(const Tensor& input, Pass& /*pass*/) override {
    const Tensor x = is_awq_ && !is_half(input.dtype()) ? to(input, DType::float16) : input;
    const Tensor y = multiply(x);
    return is_awq_ ? to(y, input.dtype()) : y;
  }

 private:
  Tensor multiply(const Tensor& x) const {
    Op op("quantised matmul", x);
    if (is_awq_) op.save(x);
    const auto grad_mode = no_grad(op.runtime);
    return op.finish(product(op, x), [this](Backward& step) {
      const Tensor weight = unpacked_copy(step.runtime, {{out_features, in_features}, step.grad.dtype()});
      // AWQ's backward is a batched product, with a copy of the weight for each row.
      const int64_t copies = is_awq_ && step.grad.shape().rank() == 3 ? step.grad.size(0) : 0;
      const Tensor repeated =
          copies > 0 ? unpacked_copy(step.runtime, {{copies, out_features, in_features}, weight.dtype()}) : Tensor();
      step.pass(0, addmm(step.grad, weight, {}));
    });
  }

  Tensor product(Op& op, const Tensor& x) const {
    if (format_.kind == StoredKind::float8) return float8_product(op, x, out_features, format_);
    constexpr int64_t most_fused_tokens = 1024;
    constexpr int64_t partial_sums = 8;
    const int64_t tokens = x.elements() / in_features;
    if (is_awq_ && tokens <= most_fused_tokens) {
      const Tensor sums = op.empty({{partial_sums, tokens, out_features}, x.dtype()});
      op.count(2 * static_cast<double>(x.elements()) * static_cast<double>(out_features));
      return op.empty({x.shape().with(-1, out_features), x.dtype()});
    }
    return linear(x, unpacked_copy(op.runtime, {{out_features, in_features}, x.dtype()}), {});
  }

  WeightFormat format_;
  bool is_awq_;
};

class StoredExperts : public ExpertWeights {
 public:
  StoredExperts(const ExpertWeights& original, const WeightFormat& format, bool is_gpt_oss)
      : ExpertWeights(original.whole), format_(format) {
    kernel = is_gpt_oss && format.kind == StoredKind::mxfp4 ? Kernel::with_activation : Kernel::product;
    add_stored(*this, original.parameters.front().tensor.runtime(), format, whole.shape);
    parameters.front().name = "";
  }

 protected:
  Tensor forward(const Tensor& rows, Pass& /*pass*/) override {
    Op op("quantised experts", rows);
    return op.finish(product(op, rows), [this](Backward& step) {
      // FP8 unpacks up to a GiB of experts at once, and the others one at a time.
      const Layout one(whole.shape.with(0, 1), step.grad.dtype());
      const int64_t at_once = format_.kind == StoredKind::float8 ? GiB / one.bytes() : 1;
      const Shape shape = whole.shape.with(0, std::clamp<int64_t>(at_once, 1, whole.shape[0]));
      const Tensor weights = unpacked_copy(step.runtime, {shape, one.dtype});
      step.make(0);
    });
  }

 private:
  Tensor product(Op& op, const Tensor& rows) const {
    const int64_t out = whole.shape[1];
    if (format_.kind == StoredKind::float8) return float8_product(op, rows, out, format_);
    const bool unpacks = format_.kind != StoredKind::mxfp4;
    const Tensor expert = unpacks ? unpacked_copy(op.runtime, {whole.shape.with(0, 1), rows.dtype()}) : Tensor();
    op.count(2 * static_cast<double>(rows.elements()) * static_cast<double>(out));
    return op.empty({rows.shape().with(-1, out), rows.dtype()});
  }

  WeightFormat format_;
};

// Fp8Dequantize: the values in fp32, and their product with the scales.
class UnpackedLinear : public Linear {
 public:
  explicit UnpackedLinear(const Linear& original)
      : Linear(original.weight.runtime(), original.in_features, original.out_features, original.weight.dtype(),
               static_cast<bool>(original.bias), original.form) {}

  void load() override {
    if (weight.has_memory()) {
      Module::load();
      return;
    }
    const auto copy = [&](DType dtype) { return unpacked_copy(weight.runtime(), {weight.shape(), dtype}); };
    const std::array steps{copy(DType::uint8), copy(DType::float32), copy(DType::float32)};
    Module::load();
  }
};

// convert_moe_packed_tensors looks both halves of each byte up in a table, through 64-bit indexes.
class UnpackedExperts : public ExpertWeights {
 public:
  explicit UnpackedExperts(const ExpertWeights& original) : ExpertWeights(original.whole) {
    parameters = original.parameters;
  }

  void load() override {
    const Tensor& weight = parameters.front().tensor;
    if (weight.has_memory()) {
      Module::load();
      return;
    }
    const auto copy = [&](int64_t count, DType dtype) { return unpacked_copy(weight.runtime(), {{count}, dtype}); };
    const int64_t pairs = std::min<int64_t>(whole.elements, GiB) / 2;
    const std::array whole_steps{copy(whole.elements / 2, DType::uint8), copy(whole.elements / 32, DType::int32),
                                 copy(whole.elements, DType::bfloat16)};
    {
      const std::array look_up{copy(pairs, DType::int64), copy(pairs, DType::int64), copy(pairs, DType::bfloat16)};
    }
    Module::load();
  }
};

void keep_beside(Module& module, WeightFormat format, const Shape& weight, bool with_packed_copy) {
  Runtime& runtime = module.parameters.front().tensor.runtime();
  if (format.scales == DType::uint8 && !with_packed_copy) format.scales = DType::bfloat16;  // they are unpacked too
  std::vector<StoredTensor> tensors = stored_tensors(format, weight);
  tensors.front().name = "weight_packed";
  // Values of 8 bits are stored under the weight's own name, which the unpacked one takes over.
  if (!with_packed_copy || format.bits == 8) tensors.erase(tensors.begin());
  for (const StoredTensor& stored : tensors) module.parameters.push_back(stored_parameter(runtime, stored));
}

void replace_linear(Slot& slot, const Linear& original, const WeightFormat& format, const PackedLoading& options,
                    const Packing& packing) {
  if (options.weights == PackedLoading::Weights::kept) {
    slot = std::make_unique<StoredLinear>(original, format, packing.method == "awq");
  } else if (options.weights == PackedLoading::Weights::unpacked_on_first_use) {
    keep_beside(*slot, format, {original.out_features, original.in_features}, options.keeps_packed_copy);
  } else if (packing.method == "fp8") {
    slot = std::make_unique<UnpackedLinear>(original);
  }
}

}  // namespace

Slot stored_experts(const ExpertWeights& original, const WeightFormat& format) {
  return std::make_unique<StoredExperts>(original, format, false);
}

void load_packed(CausalLm& model, const PackedLoading& options) {
  const Packing& packing = *model.architecture.packing;
  for_each_slot(model, [&](std::string_view path, Slot& slot) {
    const auto* linear = dynamic_cast<Linear*>(slot.get());
    const auto* experts = dynamic_cast<ExpertWeights*>(slot.get());
    // The losses read the head's matrix, so a quantised one is counted whole.
    const bool is_matrix = linear && &slot != &model.head &&
                           (linear->form == Linear::Form::standard || linear->form == Linear::Form::conv1d);
    const WeightFormat* format = is_matrix || experts ? packing.format_of(path) : nullptr;
    if (!format) return;
    if (linear) {
      replace_linear(slot, *linear, *format, options, packing);
    } else if (options.weights == PackedLoading::Weights::kept) {
      slot = std::make_unique<StoredExperts>(*experts, *format, packing.method == "mxfp4");
    } else if (options.unpacks_mxfp4_on_card && format->kind == StoredKind::mxfp4) {
      slot = std::make_unique<UnpackedExperts>(*experts);
    }
  });
}

}  // namespace willfit
