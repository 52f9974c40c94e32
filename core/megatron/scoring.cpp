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

// trainer/distillation/megatron/losses.py: _VocabParallelKLDivergence.
Tensor divergence_from_top(const Tensor& logits) {
  Op op("top-k divergence", logits);
  Tensor log_probs;
  {
    const Tensor shifted = op.like(logits);
    const Tensor exponentials = op.like(logits);
    log_probs = op.like(logits);
  }
  op.save(op.like(logits));
  return op.finish(op.empty({{}, DType::float32}), [](Backward& step) { step.make(0); });
}

Tensor log_probs_of(const Tensor& logits, TopWords top) {
  if (top == TopWords::none || !logits.runtime().grad_enabled) return loss_of(logits, Kernels::Loss::unfused);
  const Tensor divergence = divergence_from_top(logits);
  return top == TopWords::alone ? divergence : add(divergence, loss_of(logits, Kernels::Loss::unfused));
}

}  // namespace

Tensor score_logits(Tensor logits, const Options& options) {
  if (options.scoring == Scoring::loss) return loss_of(logits, options.kernels.loss);
  logits = contiguous(transpose(logits, 0, 1));
  if (options.scoring == Scoring::logits) return logits;
  const bool is_nemo_rl = options.scoring == Scoring::token_scores;
  if (is_nemo_rl && !options.token_scores.widens_first) return score_tokens(logits, options.token_scores);
  logits = to(logits, DType::float32);  // Float16Module widens what the last stage returns
  if (options.scoring == Scoring::log_probs) return log_probs_of(logits, options.top_words);
  if (is_nemo_rl) return score_tokens(logits, options.token_scores);
  const Tensor copy = clone(logits);
  const Tensor entropy = entropy_of(logits);
  return add(entropy, log_probs_of(copy, options.top_words));
}

}  // namespace willfit::megatron
