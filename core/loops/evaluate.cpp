#include "loops/evaluate.h"

#include "loops/forward.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// Each batch's predictions are appended to a new copy of all the earlier ones, which leaves a trail of freed blocks.
constexpr int64_t last_batches = 3;

}  // namespace

void evaluate(CausalLm& model, CausalLm* reference, const Job& job, const Evaluation& evaluation, Runtime& runtime,
              bool folds) {
  const auto grad_mode = no_grad(runtime);
  Tensor collected;
  Tensor predictions;  // the last batch's live through the next one's forward pass
  for (int64_t done = 0; done < evaluation.batches_kept; ++done) {
    const Batch batch = fetch_batch(job, job.rows, job.rows_of(evaluation.batch_size), runtime);
    predictions = compute_loss(model, reference, job, batch, false).logits;
    if (evaluation.keeps == Evaluation::Keeps::loss || !predictions) return;

    const auto part = counted_as(runtime, Part::predictions);
    if (evaluation.keeps == Evaluation::Keeps::token_ids) predictions = argmax(predictions);
    collected = collected ? cat(collected, predictions, 0) : predictions;
    if (folds && done + 1 + last_batches < evaluation.batches_kept) {
      done = evaluation.batches_kept - last_batches - 1;
      const Shape shape = predictions.shape().with(0, checked_product(predictions.size(0), done + 1));
      collected = runtime.empty({shape, predictions.dtype()}, "cat");
    }
  }
}

}  // namespace willfit
