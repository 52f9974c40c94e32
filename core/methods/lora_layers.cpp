// PEFT's tuners/lora/layer.py, bnb.py and dora.py, and Axolotl's kernels/lora.py.
#include "methods/lora_layers.h"

#include <algorithm>

#include "models/blocks/experts.h"
#include "models/blocks/linear.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class LoraLinear : public Adapted {
 public:
  LoraLinear(Slot base, const Lora& options, const LoraShape& shape, LoraKernel kernel)
      : drops_(options.dropout),
        adds_in_place_(options.kernels.add_in_place),
        reuses_result_(options.reuses_base_result),
        kind_(shape.base),
        kernel_(kernel),
        base_(add_child("base_layer", std::move(base))),
        a_(add_child("lora_A", adapter(options, shape.in, options.rank))),
        b_(add_child("lora_B", adapter(options, options.rank, shape.out))) {
    update = {{shape.out, shape.in}, weight_of(a_).dtype()};
    if (!options.decomposes) return;
    Runtime& runtime = weight_of(a_).runtime();
    magnitudes_ = &add_parameter(runtime, magnitudes_name, {{shape.out}, update.dtype}, Parameter::Kind::matrix);
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    if (!pass.adapters_on) return (*base_)(input, pass);
    if (kernel_ != LoraKernel::none) return in_one_kernel(input, pass);
    Tensor result = (*base_)(input, pass);
    if (kind_ == LoraBase::four_bits) result = clone(result);
    const bool leaves_casts = kind_ >= LoraBase::cast_by_autocast;  // to autocast, if that is on
    const bool casts = !leaves_casts || !input.runtime().autocast;
    const Tensor x = casts ? to(input, weight_of(a_).dtype()) : input;
    if (magnitudes_) {
      const DType dtype = result.dtype();
      result = add(result, decomposed(x, result, pass));
      return casts ? to(result, dtype) : result;
    }
    Tensor change = dropout(x, drops_ && pass.training);
    change = (*a_)(change, pass);
    change = (*b_)(change, pass);
    change = mul_scalar(change);
    const DType dtype = result.dtype();
    if (leaves_casts) {
      if (casts) change = to(change, dtype);
      return add(result, change);
    }
    result = add(result, change);
    change.reset();
    return to(result, dtype);
  }

 private:
  static const Tensor& weight_of(const Slot& linear) { return linear->parameters.front().tensor; }

  Slot adapter(const Lora& options, int64_t in, int64_t out) const {
    const Tensor& weight = weight_of(base_);
    const DType dtype = options.adapters_in_float || kind_ > LoraBase::like_input ? DType::float32 : weight.dtype();
    return std::make_unique<Linear>(weight.runtime(), in, out, dtype, false);
  }

  // DoRA needs the norms of the adapted weight, and builds the whole update by passing an identity through the adapter.
  Tensor decomposed(const Tensor& input, const Tensor& result, Pass& pass) const {
    Runtime& runtime = input.runtime();
    const bool drops = drops_ && pass.training;
    const Tensor x = dropout(input, drops);
    const int64_t in = update.shape[1];
    Tensor product;
    Tensor weight;
    Tensor norms;
    {
      const auto part = counted_as(runtime, Part::weight_copies);
      product = (*a_)(runtime.empty({{in, in}, weight_of(a_).dtype()}, "identity"), pass);
      product = (*b_)(product, pass);
      product = to(product, x.dtype());
      weight = kind_ == LoraBase::plain ? weight_of(base_)
                                        : runtime.empty({update.shape, unpacked_dtype(result)}, "unpacked weight");
      weight = to(weight, x.dtype());
      Tensor adapted = runtime.empty({update.shape, x.dtype()}, "scaled update");
      adapted = runtime.empty(adapted.layout(), "adapted weight");
      norms = runtime.empty({{update.shape[0]}, x.dtype()}, "norms");
    }
    const Tensor scale = mul(*magnitudes_, norms);
    Tensor change = (*a_)(x, pass);
    change = (*b_)(change, pass);
    Tensor base = result;
    if (drops || !reuses_result_) {
      base = weight.size(1) == in ? linear(x, weight, {}) : addmm(x, weight, {});
    } else if (std::ranges::count(base_->parameters, "bias", &Parameter::name) > 0) {
      base = add_scalar(result);
    }
    const Tensor kept = mul(add_scalar(scale), base);
    Tensor scaled = mul(scale, change);
    scaled = mul_scalar(scaled);
    return add(kept, scaled);
  }

  DType unpacked_dtype(const Tensor& result) const {
    if (kind_ == LoraBase::like_input) return result.dtype();
    return kind_ == LoraBase::four_bits ? result.runtime().autocast.value_or(result.dtype()) : DType::float32;
  }

  // The input is saved as it came, so neighbouring projections share it, and the update is added in place.
  Tensor in_one_kernel(const Tensor& input, Pass& pass) const {
    const Tensor x = dropout(input, drops_ && pass.training);
    Op op("fused LoRA", x, weight_of(a_), weight_of(b_));
    if (kernel_ == LoraKernel::saving_input || drops_) op.save(x);
    op.save(weight_of(a_));
    const auto grad_mode = no_grad(op.runtime);
    Tensor y = (*base_)(input, pass);
    if (!adds_in_place_) op.like(y);
    return op.finish(std::move(y), [this](Backward& step) {
      for (int i = 1; i < 3; ++i) step.make(i);
      const Tensor unpacked = kind_ != LoraBase::plain ? step.temporary({update.shape, step.grad.dtype()}) : Tensor();
      step.make(0);
      step.runtime.work.flops += 2 * static_cast<double>(step.grad.elements()) * static_cast<double>(update.shape[1]);
    });
  }

  bool drops_;
  bool adds_in_place_;
  bool reuses_result_;
  LoraBase kind_;
  LoraKernel kernel_;
  Slot& base_;
  Slot& a_;
  Slot& b_;
  const Tensor* magnitudes_ = nullptr;
};

// PEFT's ParamWrapper: each call builds the experts' whole weight anew, with the update in it.
class LoraExperts : public Adapted {
 public:
  LoraExperts(Slot base, const Lora& options, int64_t rank)
      : kind_(options.fused_experts), base_(add_child("base_layer", std::move(base))) {
    const Layout& whole = dynamic_cast<ExpertWeights&>(*base_).whole;
    const Shape& shape = whole.shape;
    const DType dtype = options.adapters_in_float ? DType::float32 : whole.dtype;
    Runtime& runtime = base_->parameters.front().tensor.runtime();
    add_parameter(runtime, "lora_A", {{shape[0] * rank, shape[2]}, dtype}, Parameter::Kind::matrix);
    add_parameter(runtime, "lora_B", {{shape[1], rank * shape[0]}, dtype}, Parameter::Kind::matrix);
    update = {shape, dtype};
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor weight = (*base_)(x, pass);
    if (!pass.adapters_on) return weight;
    Runtime& runtime = x.runtime();
    const auto part = counted_as(runtime, Part::weight_copies);
    const Tensor& flat_a = parameters.front().tensor;
    const Tensor& flat_b = parameters.back().tensor;
    const int64_t experts = weight.size(0);
    const int64_t rank = flat_a.size(0) / experts;
    const Tensor a = reshape(flat_a, {experts, rank, flat_a.size(1)});
    const Tensor b = transpose(transpose(reshape(flat_b, {flat_b.size(0), rank, experts}), 0, 2), 1, 2);
    if (kind_ == Lora::FusedExperts::one_product) {
      const Scoped no_autocast(runtime.autocast, std::nullopt);
      const Tensor left = to(b, weight.dtype());
      const Tensor right = to(a, weight.dtype());
      return baddbmm(weight, left, right);
    }
    Tensor delta = matmul(b, a);
    delta = mul_scalar(delta);
    delta = to(delta, weight.dtype());
    return add(weight, delta);
  }

 private:
  Lora::FusedExperts kind_;
  Slot& base_;
};

}  // namespace

Slot lora_linear(Slot base, const Lora& options, const LoraShape& shape, LoraKernel kernel) {
  return std::make_unique<LoraLinear>(std::move(base), options, shape, kernel);
}

Slot lora_experts(Slot base, const Lora& options, int64_t rank) {
  return std::make_unique<LoraExperts>(std::move(base), options, rank);
}

}  // namespace willfit
