#include "methods/compiled_losses.h"

#include <algorithm>
#include <cmath>

#include "methods/fused_losses.h"
#include "tensor/op.h"

namespace willfit {
namespace {

Tensor in_chunks(const char* name, const Tensor& hidden, const Tensor& weight, int64_t tokens, int64_t copies) {
  Op op(name, hidden, weight);
  const Tensor for_hidden = gradient_for(op, hidden);
  const Tensor for_weight = weight.requires_grad() ? gradient_for(op, weight) : Tensor();
  op.count(2.0 * static_cast<double>(copies) * static_cast<double>(hidden.elements()) *
           static_cast<double>(weight.size(0)));
  op.runtime.use_blas();
  {
    const auto part = counted_as(op.runtime, Part::logits);
    const DType dtype = op.runtime.autocast.value_or(weight.dtype());
    std::vector<Tensor> alive;
    if (weight.dtype() != dtype) alive.push_back(op.empty({weight.shape(), dtype}));
    for (int64_t i = 0; i < copies; ++i) alive.push_back(op.empty({{tokens, weight.size(0)}, dtype}));
    if (for_weight) gradient_for(op, weight);
  }
  return with_saved_gradients(op, for_hidden, for_weight);
}

}  // namespace

// unsloth_zoo's fused_losses/cross_entropy_loss.py: get_chunk_size aims fp32 logits at half of what is free.
Tensor adaptive_loss(const Tensor& rows, const Tensor& weight, int64_t free_bytes) {
  const double words = static_cast<double>(rows.size(0)) * static_cast<double>(weight.size(0));
  const double budget = static_cast<double>(std::max(free_bytes, MiB)) / 2;
  const int64_t chunks = std::max<int64_t>(4 * std::llround(words / budget), 1);
  return in_chunks("fused cross_entropy", rows, weight, ceil_div(rows.size(0), chunks), 2);
}

Tensor loss_by_row(const Tensor& hidden, const Tensor& weight, int64_t other_passes) {
  return in_chunks("fused policy loss", hidden, weight, hidden.size(1), 2 + other_passes);
}

}  // namespace willfit
