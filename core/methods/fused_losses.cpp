#include "methods/fused_losses.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

void count_products(Op& op, const Tensor& rows, const Tensor& weight, int products) {
  op.count(2.0 * products * static_cast<double>(rows.elements()) * static_cast<double>(weight.size(0)));
}

}  // namespace

Tensor gradient_for(Op& op, const Tensor& tensor) {
  const auto part = counted_as(op.runtime, tensor->is_weight ? Part::gradients : Part::activations);
  return op.empty({tensor.shape(), tensor.dtype()});
}

Tensor with_saved_gradients(Op& op, const Tensor& for_rows, const Tensor& for_weight) {
  op.save(for_weight);
  op.save(for_rows);
  return op.finish(op.empty({{}, DType::float32}), [](Backward& step) {
    for (int i = 0; i < 2; ++i) {
      if (step.needs(i)) step.pass(i, step.overwrite(i, {step.shape(i), step.dtype(i)}));
    }
  });
}

Tensor fused_linear_loss(const Tensor& rows, const Tensor& weight) {
  Op op("fused linear cross_entropy", rows, weight);
  const Tensor for_weight = weight.requires_grad() ? gradient_for(op, weight) : Tensor();
  const Tensor for_rows = gradient_for(op, rows);
  count_products(op, rows, weight, for_weight ? 3 : 2);

  // A chunk's logits are about as large as the hidden states, and the next chunk's come before they go.
  const auto part = counted_as(op.runtime, Part::logits);
  const auto grad_mode = no_grad(op.runtime);
  const int64_t share = ceil_div(rows.size(0), ceil_div(weight.size(0), rows.size(1)));
  const int64_t tokens = std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(share))), rows.size(0));
  Tensor logits;
  for (int64_t done = 0; done < std::min(rows.size(0), 2 * tokens); done += tokens) {
    logits = linear(slice(rows, 0, tokens), weight, {});
  }
  return with_saved_gradients(op, for_rows, for_weight);
}

Tensor cut_loss(const Tensor& rows, const Tensor& weight) {
  Op op("cut cross_entropy", rows, weight);
  count_products(op, rows, weight, 1);
  op.save(rows);
  op.save(op.empty({{rows.size(0)}, DType::float32}));    // the log of each token's sum
  op.save(op.empty({{weight.size(0)}, DType::float32}));  // each word's mean logit
  const double product = 2 * static_cast<double>(rows.elements()) * static_cast<double>(weight.size(0));
  return op.finish(op.empty({{}, DType::float32}), [product](Backward& step) {
    step.make(0);
    step.make(1);
    step.runtime.work.flops += (step.needs(1) ? 3 : 2) * product;
  });
}

Tensor fused_preference_loss(const Tensor& hidden, const Tensor& weight) {
  Op op("fused preference loss", hidden, weight);
  const Tensor for_weight = gradient_for(op, weight);  // whether or not the head is trained
  const Tensor pieces = gradient_for(op, hidden);
  count_products(op, hidden, weight, 4);
  {
    // One pair's logits, their fp32 log-softmax and its gradient. torch.compile may fuse some of them away.
    const auto part = counted_as(op.runtime, Part::logits);
    const Shape pair{2, hidden.size(1), weight.size(0)};
    const Tensor logits = op.empty({pair, hidden.dtype()});
    const Tensor log_probs = op.empty({pair, DType::float32});
    const Tensor gradient = op.like(log_probs);
    gradient_for(op, weight);
  }
  return with_saved_gradients(op, gradient_for(op, hidden), for_weight);
}

}  // namespace willfit
