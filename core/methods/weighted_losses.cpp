// LLaMA-Factory's train/trainer_utils.py, and Axolotl's monkeypatch/loss/eaft.py.
#include "methods/weighted_losses.h"

#include <algorithm>

#include "tensor/ops.h"
#include "tensor/runtime.h"

namespace willfit {
namespace {

Tensor token_rows(const Tensor& logits) { return reshape(logits, {logits.size(0) * logits.size(1), logits.size(2)}); }

Tensor shifted_copy(const Tensor& logits) {
  return token_rows(contiguous(slice(logits, 1, std::max<int64_t>(logits.size(1) - 1, 1))));
}

Tensor one_for_each_row(const Tensor& rows) { return rows.runtime().empty({{rows.size(0)}, DType::int64}, "labels"); }

// The entropy of the likeliest words, from a copy of the rows that have a label.
void weigh_by_entropy(const Tensor& rows) {
  const auto grad_mode = no_grad(rows.runtime());
  to(index_rows(rows, one_for_each_row(rows)), DType::float32);
}

Tensor anchored_loss(const Tensor& logits, const Tensor& reference) {
  const Tensor rows = shifted_copy(logits);
  const Tensor other = shifted_copy(reference);
  const Tensor own = cross_entropy(rows, one_for_each_row(rows));
  const Tensor log_probs = log_softmax(rows);
  const Tensor target = softmax(other);
  // kl_div is xlogy(target, target) - target * log_probs.
  const Tensor first = clone(target);
  const Tensor second = mul(target, log_probs);
  const Tensor divergence = sum(add(first, second), -1);
  return add(own, reshape(sum(divergence, 0), {}));
}

}  // namespace

Tensor weighted_loss(Loss::Weighting kind, const Tensor& logits, const Tensor& reference) {
  const auto part = counted_as(logits.runtime(), Part::logits);
  if (kind == Loss::Weighting::entropy_of_shifted) {
    const Tensor rows = shifted_copy(logits);
    weigh_by_entropy(rows);
    const Tensor labels = one_for_each_row(rows);
    return cross_entropy(index_rows(rows, labels), labels);
  }
  const Tensor wide = to(logits, DType::float32);
  if (kind == Loss::Weighting::anchored) return anchored_loss(wide, reference);
  const Tensor rows = kind == Loss::Weighting::given ? shifted_copy(wide) : token_rows(wide);
  Tensor loss = cross_entropy(rows, one_for_each_row(rows));
  if (kind == Loss::Weighting::entropy) weigh_by_entropy(rows);
  return loss;
}

}  // namespace willfit
