#include "tensor/autocast.h"

#include "tensor/ops.h"

namespace willfit {

Autocast::~Autocast() {
  if (--runtime_.autocast_depth > 0) return;
  for (const Tensor& weight : runtime_.autocast_cached) weight->autocast_copy.reset();
  runtime_.autocast_cached.clear();
}

Tensor autocast_to_half(const Tensor& x) {
  if (!x) return x;
  Runtime& runtime = x.runtime();
  const std::optional<DType> half = runtime.autocast;
  if (!half || !is_floating(x.dtype())) return x;
  const bool cached = x.dtype() == DType::float32 && x->requires_grad && !x->grad_fn && !x->is_view;
  if (!cached) return to(x, *half);
  if (!x->autocast_copy) {
    x->autocast_copy = to(x, *half);
    runtime.autocast_cached.push_back(x);
  }
  return x->autocast_copy;
}

Tensor autocast_to_float(const Tensor& x) {
  return x && x.runtime().autocast && is_half(x.dtype()) ? to(x, DType::float32) : x;
}

}  // namespace willfit
