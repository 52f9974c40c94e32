#include "loops/load.h"

#include <algorithm>

#include "methods/checkpointing.h"

namespace willfit {
namespace {

// modeling_utils.py: caching_allocator_warmup.
void warm_up(CausalLm& model, const Loading& loading, const Loading::WarmUp& rule, Runtime& runtime) {
  int64_t bytes = 0;
  for (const Parameter* parameter : parameters_of(model)) {
    const int64_t size =
        rule.sized_as_packed ? parameter->tensor.layout().bytes() : parameter->count * size_of(loading.dtype);
    if (parameter->kind != Parameter::Kind::buffer) bytes = checked_sum(bytes, size);
  }
  const auto free = static_cast<double>(runtime.context().device().free_bytes());
  const int64_t cap = std::max<int64_t>(static_cast<int64_t>(free * rule.share_of_free) - rule.margin, 0);
  const auto part = counted_as(runtime, Part::weights);
  runtime.scratch(std::min(bytes, cap) / rule.divisor, "block reserved for loading");
}

}  // namespace

LoraCoverage load(CausalLm& model, const Job& job, Runtime& runtime) {
  const Loading& loading = job.loading;
  if (loading.quantization) quantize(model, *loading.quantization);
  if (loading.straight_to_card) {
    if (loading.warm_up) warm_up(model, loading, *loading.warm_up, runtime);
    place_on_card(model, runtime);
  }
  upcast(model, loading.upcast);
  if (loading.empties_cache_after_upcast) runtime.context().empty_cache();

  const LoraCoverage coverage = job.lora ? apply_lora(model, *job.lora) : LoraCoverage{};
  enable_checkpointing(model, job.checkpointing);
  if (job.inputs_require_grad) enable_input_gradients(model);
  model.set_loss(make_loss(model, job.loss));
  place_on_card(model, runtime);

  if (loading.returns_embeddings_to_bfloat16) return_embeddings_to_bfloat16(model);
  if (loading.trained_dtype) cast_trained_parameters(model, *loading.trained_dtype);
  return coverage;
}

}  // namespace willfit
