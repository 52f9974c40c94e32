// megatron/core/tensor_parallel/cross_entropy.py, and verl's utils/megatron/tensor_parallel.py.
#include "megatron/scoring.h"

#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

// Transformer Engine's kernel writes the gradient over the logits. The others keep an fp32 softmax, and cast it in
// backward.
Tensor loss_of(const Tensor& logits, Kernels::Loss kind) {
  Op op("cross_entropy", logits);
  const bool widens = kind != Kernels::Loss::in_place && logits.dtype() != DType::float32;
  const Tensor kept = widens ? op.empty({logits.shape(), DType::float32}) : logits;
  op.save(kept);
  return op.finish(op.empty({{}, DType::float32}),
                   [dtype = kept.dtype()](Backward& step) { step.pass(0, step.overwrite(0, {step.shape(0), dtype})); });
}

Tensor entropy_of(const Tensor& logits) {
  Op op("entropy", logits);
  op.save(logits);
  op.save(op.like(logits));
  return op.finish(op.empty({{}, DType::float32}),
                   [](Backward& step) { step.pass(0, step.overwrite(0, {step.shape(0), step.dtype(0)})); });
}

}  // namespace

Tensor score_logits(Tensor logits, const Options& options) {
  if (options.scoring == Scoring::loss) return loss_of(logits, options.kernels.loss);
  logits = contiguous(transpose(logits, 0, 1));
  if (options.scoring == Scoring::logits) return logits;
  const bool is_nemo_rl = options.scoring == Scoring::token_scores;
  if (is_nemo_rl && !options.token_scores.widens_first) return score_tokens(logits, options.token_scores);
  logits = to(logits, DType::float32);  // Float16Module widens what the last stage returns
  if (options.scoring == Scoring::log_probs) return loss_of(logits, Kernels::Loss::unfused);
  if (is_nemo_rl) return score_tokens(logits, options.token_scores);
  const Tensor copy = clone(logits);
  const Tensor entropy = entropy_of(logits);
  return add(entropy, loss_of(copy, Kernels::Loss::unfused));
}

}  // namespace willfit::megatron
