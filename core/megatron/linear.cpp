// megatron/core/tensor_parallel/layers.py, and transformer_engine/pytorch/module.
#include "megatron/linear.h"

#include <algorithm>

#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

// Each token's inverse deviation, and its mean under LayerNorm.
Layout statistics(const Tensor& x, const Options& options) {
  return {x.shape().with(-1, options.rms_norm ? 1 : 2), DType::float32};
}

class Norm final : public Module {
 public:
  Norm(Rank& rank, int64_t width) : options_(rank.options) {
    add_parameter(rank.runtime, "weight", {{width}, options_.dtype}, Parameter::Kind::vector);
    if (!options_.rms_norm) add_parameter(rank.runtime, "bias", {{width}, options_.dtype}, Parameter::Kind::vector);
  }

 protected:
  Tensor forward(const Tensor& input, Pass& /*pass*/) override {
    const Tensor x = contiguous(input);
    Op op("norm", x);
    op.save(x);
    Tensor y = op.like(x);
    op.save(op.empty(statistics(x, options_)));
    return op.finish(std::move(y), [](Backward& step) {
      const Tensor gradient = contiguous(step.grad);
      step.make(0);
    });
  }

 private:
  const Options& options_;
};

}  // namespace

Slot make_norm(Rank& rank, int64_t width) { return std::make_unique<Norm>(rank, width); }

Linear::Linear(Rank& rank, const Plan& plan, const Tensor& shared)
    : rank_(rank),
      plan_(plan),
      is_fused_(rank.kernels.transformer_engine && !plan.is_head),
      is_fp8_(is_fused_ && rank.kernels.fp8 && !plan.is_adapter),
      weight_(shared) {
  const DType dtype = rank.options.dtype;
  const auto add_vector = [&](std::string_view name, int64_t width) {
    add_parameter(rank.runtime, name, {{width}, dtype}, Parameter::Kind::vector);
  };
  if (plan.has_norm) add_vector("layer_norm_weight", plan.in);
  if (plan.has_norm && !rank.options.rms_norm) add_vector("layer_norm_bias", plan.in);
  const Layout matrix({plan.out, plan.in}, is_fp8_ && rank.kernels.stores_fp8_weights ? DType::uint8 : dtype);
  for (int64_t i = 0; !shared && i < std::max<int64_t>(plan.experts, 1); ++i) {
    weight_ = add_parameter(rank.runtime, "weight", matrix, Parameter::Kind::matrix);
    if (plan.has_bias) add_vector("bias", plan.out);
  }
}

double Linear::flops(const Shape& output) const {
  return 2 * static_cast<double>(output.elements()) * static_cast<double>(plan_.in);
}

// The whole sequence, under sequence parallelism.
Tensor Linear::gather(const Tensor& shard) const {
  const int64_t shares = rank_.sequence_shares();
  if (shares == 1) return shard;
  const Layout whole(shard.shape().with(0, shard.size(0) * shares), shard.dtype());
  rank_.send(whole.bytes(), shares);
  if (is_fused_ && rank_.kernels.overlaps_tensor_communication) return rank_.runtime.meta(whole, {});
  if (!is_fused_ && plan_.split == Split::columns) return rank_.global_buffer(whole);
  return rank_.runtime.empty(whole, "gathered sequence");
}

// They are cast for the first micro batch and kept, each with its transpose for backward.
void Linear::cast_weights() {
  if (!is_fp8_ || !fp8_weights_.empty()) return;
  const auto part = counted_as(rank_.runtime, Part::weight_copies);
  const int64_t copies = (rank_.kernels.stores_fp8_weights ? 1 : 2) * std::max<int64_t>(plan_.experts, 1);
  for (int64_t i = 0; i < copies; ++i) {
    fp8_weights_.push_back(rank_.runtime.empty({weight_.shape(), DType::uint8}, "FP8 copy"));
  }
}

Tensor Linear::forward(const Tensor& x, Pass& /*pass*/) {
  Op op("linear", x, is_floating(weight_.dtype()) ? weight_ : Tensor());
  Tensor input = x;
  if (plan_.has_norm || is_fp8_) {
    input = rank_.runtime.empty({x.shape(), is_fp8_ ? DType::uint8 : x.dtype()}, plan_.has_norm ? "norm" : "FP8 copy");
  }
  if (plan_.has_norm) {
    op.save(x);
    op.save(op.empty(statistics(x, rank_.options)));
  }
  if (weight_.requires_grad()) op.save(input);

  Tensor whole = plan_.split == Split::columns ? gather(input) : input;
  cast_weights();
  const Layout layout(whole.shape().with(-1, plan_.out), x.dtype());
  if (is_fused_) rank_.use_workspace(plan_.experts > 0 && rank_.options.routing.grouped);
  op.count(flops(layout.shape));
  Tensor y = op.empty(layout);
  if (!is_fused_) op.runtime.use_blas();
  whole.reset();

  if (plan_.split == Split::rows) {
    const int64_t shares = rank_.sequence_shares();
    rank_.send((shares > 1 ? 1 : 2) * layout.bytes(), rank_.degrees.tensor);
    if (shares > 1) y = op.empty({layout.shape.with(0, y.size(0) / shares), y.dtype()});
  }
  return op.finish(std::move(y), [this](Backward& step) { backward(step); });
}

Tensor Linear::weight_gradient(Backward& step) const {
  const Habits& habits = rank_.options.habits;
  const Layout layout(weight_.shape(), rank_.options.dtype);
  const auto part = counted_as(step.runtime, Part::gradients);
  if (!rank_.kernels.fuses_accumulation) {
    const int64_t together = rank_.options.routing.grouped ? plan_.experts : 1;
    const Tensor gradients = step.temporary({{std::max<int64_t>(together, 1), plan_.out, plan_.in}, layout.dtype});
    return step.runtime.view(gradients, layout);
  }
  const bool is_shared = is_fused_ ? habits.layers_share_dummy_gradients : habits.head_shares_dummy_gradient;
  return is_shared ? rank_.dummy_gradient(layout) : step.temporary(layout);
}

void Linear::backward_frozen(Backward& step) const {
  const Layout own(step.shape(0), step.dtype(0));
  const int64_t shares = plan_.split == Split::columns ? rank_.sequence_shares() : 1;
  if (!is_fused_) step.runtime.use_blas();
  const Tensor product = step.temporary({own.shape.with(0, own.shape[0] * shares), own.dtype});
  step.runtime.work.flops += flops(product.shape().with(-1, plan_.out));
  if (plan_.split == Split::columns) rank_.send((shares > 1 ? 1 : 2) * product.layout().bytes(), rank_.degrees.tensor);
  const Tensor reduced = shares > 1 ? step.temporary(own) : product;
  step.pass(0, plan_.has_norm ? step.temporary(own) : reduced);
}

void Linear::backward(Backward& step) const {
  const Layout own(step.shape(0), step.dtype(0));
  const bool has_columns = plan_.split == Split::columns;
  Tensor gradient = contiguous(step.grad);
  if (plan_.split == Split::rows) gradient = gather(gradient);
  if (is_fp8_) gradient = step.temporary({gradient.shape().with(0, 2 * gradient.size(0)), DType::uint8});  // both ways
  if (!weight_.requires_grad()) {
    backward_frozen(step);
    return;
  }
  const Tensor saved = step.overwrite(0, {own.shape, is_fp8_ ? DType::uint8 : own.dtype});
  Tensor whole = has_columns ? gather(saved) : saved;

  if (!is_fused_) step.runtime.use_blas();
  const Tensor product = step.temporary({whole.shape(), own.dtype});
  step.runtime.work.flops += 2 * flops(whole.shape().with(-1, plan_.out));
  Tensor result = product.shape() == own.shape ? product : step.temporary(own);
  if (has_columns) rank_.send((rank_.sequence_shares() > 1 ? 1 : 2) * product.layout().bytes(), rank_.degrees.tensor);

  const bool is_real = !rank_.kernels.fuses_accumulation;
  if (is_real) step.pass(1, weight_gradient(step));
  // Transformer Engine frees what it made itself as soon as the weight's gradient is done.
  if (plan_.has_norm || is_fp8_) saved.release_memory();
  whole.reset();
  if (is_fused_ && plan_.split == Split::rows) gradient.reset();
  if (plan_.has_norm) result = step.temporary(own);
  if (!is_real) step.pass(1, weight_gradient(step));
  step.pass(0, result);
}

}  // namespace willfit::megatron
