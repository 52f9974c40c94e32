#include "models/recurrent/parts.h"

#include <utility>

#include "models/blocks/norm.h"
#include "tensor/op.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

// causal-conv1d's CausalConv1dFn. It applies SiLU too, and takes channels in either order.
Tensor fused_convolution(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  Op op("causal_conv1d", x, weight, bias);
  Tensor y = op.like(x);
  op.save(x);
  return op.finish(std::move(y), [](Backward& step) {
    step.make(0, step.like_grad());
    step.make(1);
    step.make(2);
  });
}

// flash-linear-attention's LayerNormGatedFunction.
Tensor fused_gated_norm(const Tensor& input, const Tensor& gate, const Tensor& weight) {
  const Tensor x = contiguous(input);
  const Tensor z = contiguous(gate);
  Op op("fused gated norm", x, z, weight);
  Tensor y = op.like(x);
  const Tensor scales = op.empty({x.shape().with(-1, 1), DType::float32});
  for (const Tensor& tensor : {x, z, scales}) op.save(tensor);
  return op.finish(std::move(y), [](Backward& step) {
    for (int i = 0; i < 3; ++i) step.make(i);
  });
}

Tensor times_silu(const Tensor& x, const Tensor& gate) {
  Tensor factor = to(gate, DType::float32);
  factor = silu(factor);
  return mul(x, factor);
}

}  // namespace

CausalConvolution::CausalConvolution(const Blueprint& plan, int64_t channels, int64_t kernel, bool has_bias)
    : fused_(plan.code.recurrence.fuses_convolution),
      weight_(add_parameter(plan.runtime, "weight", {{channels, 1, kernel}, plan.dtype}, Parameter::Kind::matrix)),
      bias_(has_bias ? add_parameter(plan.runtime, "bias", {{channels}, plan.dtype}, Parameter::Kind::vector)
                     : absent) {}

Tensor CausalConvolution::forward(const Tensor& input, Pass& pass) {
  const Tensor x = transpose(input, 1, 2);
  const int64_t kernel = weight_.size(2);
  cache_state(pass, {x.shape().with(2, kernel), x.dtype()});
  Tensor y;
  if (fused_) {
    y = fused_convolution(x, weight_, bias_);
  } else {
    const Tensor with_past = pass.past > 0 ? padded(x, 2, kernel + 1) : Tensor();
    y = to(with_past ? with_past : x, weight_.dtype());
    y = depthwise_conv1d(y, weight_, bias_, with_past ? 0 : kernel - 1);
    y = silu(first(y, 2, x.size(2)));
    y = to(y, x.dtype());
  }
  return transpose(pass.cache ? slice(y, 2, x.size(2)) : y, 1, 2);
}

GatedNorm::GatedNorm(const Blueprint& plan, Kind kind, int64_t width, int64_t groups)
    : kind_(kind),
      groups_(groups),
      weight_(add_parameter(plan.runtime, "weight", {{width}, plan.dtype}, Parameter::Kind::vector)) {}

Tensor GatedNorm::forward(const Tensor& x, Pass& /*pass*/) {
  const Tensor z = std::exchange(gate, {});
  if (kind_ == Kind::gates_result_fused) return fused_gated_norm(x, z, weight_);
  if (kind_ == Kind::gates_result) {
    Tensor y = divided_by_rms(x);
    y = mul(weight_, to(y, x.dtype()));
    y = times_silu(y, z);
    return to(y, x.dtype());
  }
  Tensor y = to(x, DType::float32);
  y = times_silu(y, z);
  y = divided_by_rms(reshape(y, {x.size(0), x.size(1), groups_, x.size(2) / groups_}));
  return mul(weight_, to(reshape(y, x.shape()), x.dtype()));
}

Tensor in_heads(const Tensor& x, int64_t heads) { return reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}); }

Tensor negative_exp(const Tensor& x) { return mul_scalar(exp(to(x, DType::float32))); }

Tensor without_padding(const Tensor& x, const Pass& pass) {
  return pass.batch.padded && pass.past == 0 ? masked_fill(x, pass.batch.mask_or_positions) : x;
}

void cache_state(const Pass& pass, const Layout& layout) {
  if (!pass.cache || pass.past > 0) return;
  Runtime& runtime = pass.batch.ids.runtime();
  const auto part = counted_as(runtime, Part::kv_cache);
  pass.cache->push_back(runtime.empty(layout, "recurrent state"));
}

}  // namespace willfit
