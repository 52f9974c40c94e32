#include "loops/forward.h"

#include <algorithm>

#include "tensor/autocast.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

Outputs call_model(CausalLm& model, const Job& job, const Batch& batch, bool training) {
  Outputs outputs;
  std::vector<Tensor> router_logits;
  Pass pass{.batch = batch, .training = training};
  if (training ? job.uses_cache : job.evaluation && job.evaluation->uses_cache) pass.cache = &outputs.cache;
  if (job.loss.balancing != Loss::Balancing::off) pass.router_logits = &router_logits;
  const Autocast autocast(batch.ids.runtime(), job.autocast);
  outputs.loss = model(batch.ids, pass);
  outputs.logits = pass.logits;
  return outputs;
}

// Accelerate's convert_outputs_to_fp32. The originals live until all are converted.
Outputs widened(const Outputs& outputs, const Job& job) {
  Runtime& runtime = outputs.loss.runtime();
  Outputs wide = outputs;
  const auto logits_part = counted_as(runtime, Part::logits);
  if (outputs.logits) wide.logits = to(outputs.logits, DType::float32);
  const auto cache_part = counted_as(runtime, Part::kv_cache);
  if (job.cache_is_an_output) {
    for (Tensor& entry : wide.cache) entry = to(entry, DType::float32);
  }
  return wide;
}

}  // namespace

Shape batch_shape(const Rows& rows, int64_t batch_size) {
  if (rows.flattened) return {1, round_up(checked_product(batch_size, rows.tokens), rows.pad_to_multiple_of)};
  return {batch_size, round_up(rows.tokens, rows.pad_to_multiple_of)};
}

Batch fetch_batch(const Rows& rows, int64_t batch_size, Runtime& runtime) {
  const Layout layout(batch_shape(rows, batch_size), DType::int64);
  const bool has_shorter_row = rows.uneven && batch_size > 1;
  return {.ids = runtime.empty(layout, "input_ids"),
          .labels = runtime.empty(layout, "labels"),
          .mask_or_positions = runtime.empty(layout, rows.packed ? "position_ids" : "attention_mask"),
          .predicted = std::max<int64_t>(batch_size * (rows.tokens - 1), 1),
          .packed = rows.packed,
          .padded = !rows.packed && (has_shorter_row || layout.shape[1] > rows.tokens)};
}

Outputs compute_loss(CausalLm& model, const Job& job, const Batch& batch, bool training) {
  Outputs outputs = call_model(model, job, batch, training);
  const Scoped owner(batch.ids.runtime().scope.owner, model.head->trace_name);
  if (job.autocast) outputs = widened(outputs, job);
  log_token_metrics(outputs.logits, job.metrics);
  return outputs;
}

}  // namespace willfit
