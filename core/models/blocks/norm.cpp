#include "models/blocks/norm.h"

#include "tensor/ops.h"

namespace willfit {

Tensor divided_by_rms(const Tensor& input) {
  const Tensor x = to(input, DType::float32);
  Tensor scale = pow(x);
  scale = mean(scale, -1);
  scale = add_scalar(scale);
  scale = rsqrt(scale);
  return mul(x, scale);
}

Norm::Norm(const Blueprint& plan, Kind kind, int64_t width)
    : kind_(kind == Kind::rms && plan.code.weighs_norms_in_float ? Kind::rms_weighted_in_float : kind),
      fused_(plan.code.fuses_norm || (plan.code.fuses_head_norms && width == plan.model.head_width)),
      weight_(kind == Kind::rms_unweighted
                  ? absent
                  : add_parameter(plan.runtime, "weight", {{width}, plan.dtype}, Parameter::Kind::vector)),
      bias_(kind == Kind::layer ? add_parameter(plan.runtime, "bias", weight_.layout(), Parameter::Kind::vector)
                                : absent) {}

Tensor Norm::forward(const Tensor& x, Pass& /*pass*/) {
  if (kind_ == Kind::layer) return layer_norm(x, weight_, bias_);
  if (!weight_) return to(divided_by_rms(x), x.dtype());
  if (fused_) return fused_rms_norm(x, weight_, kind_ == Kind::rms);
  Tensor y = divided_by_rms(x);
  if (kind_ == Kind::rms) return mul(weight_, to(y, x.dtype()));
  if (kind_ == Kind::rms_weighted_in_float) return to(mul(weight_, y), x.dtype());
  const Tensor weight = add_scalar(to(weight_, DType::float32));
  y = mul(y, weight);
  return to(y, x.dtype());
}

}  // namespace willfit
