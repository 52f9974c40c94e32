#include "methods/log_probs.h"

#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// In fp32 it subtracts each row's logsumexp. In 16 bits it keeps each row's log-softmax.
Tensor by_row(const Tensor& logits, bool is_wide) {
  Tensor result = is_wide ? total(gather(logits)) : Tensor();
  const Split rows(logits, 0);
  Tensor log_probs;
  for (int64_t i = 0; i < logits.size(0); ++i) {
    const Tensor row = rows.take(1);
    if (!is_wide) log_probs = log_softmax(row);
    const Tensor share = total(is_wide ? logsumexp(row) : gather(log_probs));
    result = result ? add(result, share) : share;
  }
  return result;
}

}  // namespace

Tensor total(const Tensor& x) {
  Op op("sum", x);
  return op.finish(op.empty({{}, DType::float32}), [](Backward& step) { step.make(0); });
}

Tensor summed_log_probs(const Tensor& logits, LogProbs kind) {
  if (kind == LogProbs::each_row) return by_row(logits, false);
  if (kind == LogProbs::by_row) return by_row(logits, logits.dtype() == DType::float32);
  return total(gather(kind == LogProbs::whole ? log_softmax(logits) : logits));
}

}  // namespace willfit
