#include "methods/token_metrics.h"

#include <algorithm>

#include "tensor/ops.h"
#include "tensor/runtime.h"

namespace willfit {

// trainer/utils.py: entropy_from_logits. Two chunks show all that more of them would.
void log_entropy(const Tensor& logits, TokenMetrics::Entropy kind) {
  if (kind == TokenMetrics::Entropy::off) return;
  const bool by_row = kind == TokenMetrics::Entropy::by_row;
  const Tensor rows = by_row ? logits : reshape(logits, {logits.size(0) * logits.size(1), logits.size(2)});
  const int64_t chunk = by_row ? 1 : 128;
  Tensor log_probs;
  for (int64_t left = std::min(rows.size(0), 2 * chunk); left > 0; left -= chunk) {
    log_probs = log_softmax(slice(rows, 0, std::min(left, chunk)));
    mul(exp(log_probs), log_probs);
  }
}

void log_token_metrics(const Tensor& logits, const TokenMetrics& options) {
  if (!logits || !options.accuracy) return;
  const auto grad_mode = no_grad(logits.runtime());
  const auto part = counted_as(logits.runtime(), Part::logits);
  if (!options.shifts_first) log_entropy(logits, options.entropy);
  Tensor shifted = slice(logits, 1, logits.size(1) - 1);
  if (options.copies_shifted) shifted = contiguous(shifted);
  if (options.shifts_first) log_entropy(shifted, options.entropy);
  argmax(shifted);
}

}  // namespace willfit
