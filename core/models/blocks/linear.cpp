#include "models/blocks/linear.h"

#include "tensor/ops.h"

namespace willfit {

Linear::Linear(Runtime& runtime, int64_t in, int64_t out, DType dtype, bool has_bias, Form weight_form)
    : in_features(in),
      out_features(out),
      form(weight_form),
      weight(add_parameter(runtime, "weight", {form == Form::conv1d ? Shape{in, out} : Shape{out, in}, dtype},
                           Parameter::Kind::matrix)),
      bias(has_bias ? add_parameter(runtime, "bias", {{out}, dtype}, Parameter::Kind::vector) : absent) {}

void Linear::tie_to(const Tensor& other) {
  parameters.front().tensor = other;
  parameters.front().kind = Parameter::Kind::tied;
}

Tensor Linear::forward(const Tensor& x, Pass& /*pass*/) {
  return form == Form::conv1d ? addmm(x, weight, bias) : linear(x, weight, bias);
}

Embedding::Embedding(const Blueprint& plan, int64_t entries, bool scaled, int64_t width)
    : weight(add_parameter(plan.runtime, "weight", {{entries, width > 0 ? width : plan.model.hidden}, plan.dtype},
                           Parameter::Kind::embedding)),
      scaled_(scaled) {}

Tensor Embedding::forward(const Tensor& ids, Pass& /*pass*/) {
  const Tensor rows = embedding(weight, ids);
  return scaled_ ? mul_scalar(rows) : rows;
}

}  // namespace willfit
