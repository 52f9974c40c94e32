// Optimizers with less state than Adam: galore-torch, apollo-torch, Adam-mini and BAdam.
#include <algorithm>

#include "methods/optimizer.h"

namespace willfit {

void Optimizer::start_lean(Entry& entry) const {
  const Shape& shape = entry.weight.shape();
  const DType dtype = kind_ == OptimizerKind::block_adam ? DType::float32 : entry.weight.dtype();
  if (entry.is_projected) {
    const int64_t side = std::min(shape[0], shape[1]);
    const Shape low{std::max(shape[0], shape[1]), std::min(rank_, side)};
    // In fp32 the projector stays a view of all the singular vectors.
    const bool is_view = kind_ == OptimizerKind::galore && dtype == DType::float32;
    entry.state = {make(entry, low, dtype, "exp_avg"), make(entry, low, dtype, "exp_avg_sq"),
                   make(entry, {is_view ? side : low[1], side}, dtype, "projector")};
    return;
  }
  const bool is_by_row = kind_ == OptimizerKind::adam_mini && shape.rank() > 0;
  entry.state[0] = make(entry, shape, dtype, "exp_avg");
  entry.state[1] = make(entry, is_by_row ? shape.with(-1, 1) : shape, dtype, "exp_avg_sq");
  if (kind_ == OptimizerKind::block_adam) entry.state[2] = make(entry, shape, dtype, "fp32 weight");
}

// All but BAdam take one parameter at a time.
void Optimizer::step_lean(Group& group) const {
  std::vector<Tensor> held;
  for (const Entry& entry : group) {
    if (!entry.weight->grad) continue;
    const Shape& shape = entry.weight.shape();
    if (kind_ == OptimizerKind::block_adam) {
      held.push_back(make(entry, shape, DType::float32, "fp32 gradient"));
      continue;
    }
    if (entry.is_projected && kind_ == OptimizerKind::galore) {
      const int64_t side = std::min(shape[0], shape[1]);
      const auto wide = [&](const Shape& sizes) { return make(entry, sizes, DType::float32, "SVD of the gradient"); };
      // Its fp32 input, the solver's own copy, and the singular vectors of both sides.
      const std::array parts{is_half(entry.weight.dtype()) ? wide(shape) : Tensor(), wide(shape), wide(shape),
                             wide({side, side})};
    }
    const Tensor direction = make(entry, shape, entry.weight.dtype(), "update");
    make(entry, shape, entry.weight.dtype(), "scaled update");
  }
}

}  // namespace willfit
