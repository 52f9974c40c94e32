#include "loops/forward.h"

#include <algorithm>

#include "loops/preference.h"
#include "loops/recipe.h"
#include "methods/compiled_losses.h"
#include "methods/fused_losses.h"
#include "methods/weighted_losses.h"
#include "models/blocks/vision.h"
#include "tensor/autocast.h"
#include "tensor/fusion.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// A preference loss that takes the head's weight in place of logits.
class FusedPairs : public Module {
 public:
  explicit FusedPairs(const CausalLm& model) : model_(model) {}

 protected:
  Tensor forward(const Tensor& hidden, Pass& /*pass*/) override {
    return hidden.runtime().grad_enabled ? fused_preference_loss(hidden, model_.head_weight()) : hidden;
  }

 private:
  const CausalLm& model_;
};

// A policy loss that does. Without a graph it gives what the loss will need of this pass.
class FusedPolicy : public Module {
 public:
  FusedPolicy(const CausalLm& model, Grpo::Head kind) : model_(model), kind_(kind) {}

 protected:
  Tensor forward(const Tensor& hidden, Pass& pass) override {
    const bool keeps_hidden = kind_ == Grpo::Head::hidden_rows;
    if (keeps_hidden && !hidden.runtime().grad_enabled && pass.training) return hidden;
    const Tensor completions = slice(hidden, 1, pass.logits_to_keep);
    return loss_by_row(completions, model_.head_weight(), keeps_hidden ? pass.reference_scores : 0);
  }

 private:
  const CausalLm& model_;
  Grpo::Head kind_;
};

// Accelerate's convert_outputs_to_fp32. The originals live until all are converted.
Outputs widened(const Outputs& outputs, const Job& job, Runtime& runtime) {
  Outputs wide = outputs;
  const auto logits_part = counted_as(runtime, Part::logits);
  if (outputs.logits) wide.logits = to(outputs.logits, DType::float32);
  const auto cache_part = counted_as(runtime, Part::kv_cache);
  if (job.cache_is_an_output) {
    for (Tensor& entry : wide.cache) entry = to(entry, DType::float32);
  }
  const auto hidden_part = counted_as(runtime, Part::activations);
  for (Tensor& entry : wide.hidden_states) entry = to(entry, DType::float32);
  return wide;
}

// A compiled model writes all that it returns, and gets a gradient for it.
void leave_graph(Outputs& outputs, const Compilation& compilation) {
  const auto give_back = [&](const Tensor& result) {
    hand_over(result);
    if (outputs.loss) outputs.loss = with_zero_gradient(outputs.loss, result, compilation.holds_zero_gradients);
  };
  hand_over(outputs.loss);
  give_back(outputs.logits);
  std::ranges::for_each(outputs.cache, give_back);
  std::ranges::for_each(outputs.hidden_states, give_back);
}

// Trainer keeps the labels from the model. The last two kinds pass them, and leave its loss unused.
Outputs weigh_tokens(CausalLm& model, CausalLm* reference, const Job& job, const Batch& batch, bool training) {
  Tensor anchor;
  if (reference) {
    const auto grad_mode = no_grad(batch.ids.runtime());
    anchor = call_model(*reference, job, {.batch = batch, .training = false, .skips_loss = true}).logits;
  }
  const bool gets_labels = job.loss.weighting >= Loss::Weighting::anchored && job.loss.kind == Loss::Kind::whole_logits;
  Outputs outputs = call_model(model, job, {.batch = batch, .training = training, .skips_loss = !gets_labels});
  outputs.loss = weighted_loss(job.loss.weighting, outputs.logits, anchor);
  return outputs;
}

// What a call returns beside its logits and its loss.
void return_extras(const Job& job, Pass& pass, Outputs& outputs) {
  const bool caches = pass.training ? job.uses_cache : job.evaluation && job.evaluation->uses_cache;
  if (caches && !pass.cache) pass.cache = &outputs.cache;
  if (job.code.returns_tower_outputs && !pass.tower_outputs) pass.tower_outputs = &outputs.hidden_states;
  if (job.code.returns_image_features) pass.image_features = &outputs.hidden_states;
  if (job.preference && job.preference->returns_hidden_states) pass.hidden_states = &outputs.hidden_states;
}

}  // namespace

Shape batch_shape(const Rows& rows, int64_t batch_size) {
  if (rows.flattened) return {1, round_up(checked_product(batch_size, rows.tokens), rows.pad_to_multiple_of)};
  return {batch_size, round_up(rows.tokens, rows.pad_to_multiple_of)};
}

Batch fetch_batch(const Job& job, const Rows& rows, int64_t batch_size, Runtime& runtime) {
  const Layout layout(batch_shape(rows, batch_size), DType::int64);
  const bool has_shorter_row = rows.uneven && batch_size > 1;
  const auto& vision = job.architecture.vision;
  const int64_t image_tokens = std::min(rows.image_tokens, rows.tokens);
  Batch batch{.ids = runtime.empty(layout, "input_ids"),
              .labels = runtime.empty(layout, "labels"),
              .mask_or_positions = runtime.empty(layout, rows.packed ? "position_ids" : "attention_mask"),
              .pixels = vision && image_tokens > 0
                            ? runtime.empty(pixel_layout(*vision, batch_size, image_tokens), "pixel_values")
                            : Tensor(),
              .image_tokens = image_tokens,
              .predicted = std::max<int64_t>(batch_size * (rows.tokens - 1), 1),
              .packed = rows.packed,
              .padded = !rows.packed && (has_shorter_row || layout.shape[1] > rows.tokens)};
  if (!job.grpo) keep_own_piece(batch, job.sequence);  // prompts are completed whole
  return batch;
}

void keep_own_piece(Batch& batch, const SequenceSplit& split) {
  if (split.ranks() == 1) return;
  batch.split = split;
  batch.ids = slice(batch.ids, 1, ceil_div(batch.ids.size(1), split.ranks()));
  batch.predicted = ceil_div(batch.predicted, split.ranks());
}

Slot make_head_loss(CausalLm& model, const Job& job) {
  if (job.recipe) return make_chunked_head(model, *job.recipe, job.parallelism.tensor);
  if (job.policy) return make_fused_policy_head(model, *job.policy);
  if (job.generation || (job.grpo && job.grpo->head == Grpo::Head::whole_logits)) return nullptr;
  if (job.grpo) {
    model.loss_reads_head = true;
    if (job.grpo->head != Grpo::Head::tiles) return std::make_unique<FusedPolicy>(model, job.grpo->head);
    return make_loss(model, {.kind = Loss::Kind::tiles, .balancing = job.loss.balancing});
  }
  if (!job.preference) {
    model.loss_reads_head = job.loss.kind != Loss::Kind::whole_logits || job.loss.pooling == Loss::Pooling::two_words;
    return make_loss(model, job.loss);
  }
  if (job.preference->head == Preference::Head::whole_logits) return nullptr;
  model.loss_reads_head = true;
  if (job.preference->head == Preference::Head::fused_pairs) return std::make_unique<FusedPairs>(model);
  return make_loss(model, {.kind = Loss::Kind::tiles, .balancing = job.loss.balancing});
}

Outputs call_model(CausalLm& model, const Job& job, Pass pass) {
  Runtime& runtime = pass.batch.ids.runtime();
  const bool is_wrapped = job.autocast && !pass.bypasses_wrapper;
  // `generate` calls the model beneath the compiled wrapper.
  const bool compiles = job.compilation.extent == Compilation::Extent::model && !pass.bypasses_wrapper && !pass.cache;
  std::optional<CompiledGraph> graph(std::in_place, runtime, compiles);
  Outputs outputs;
  std::vector<Tensor> router_logits;
  if (job.loss.balancing != Loss::Balancing::off) pass.router_logits = &router_logits;
  return_extras(job, pass, outputs);
  {
    const auto* zero = job.parallelism.as<Zero>();
    const bool is_own = is_wrapped || (zero && zero->suspends_autocast && pass.adapters_on);
    const Autocast autocast(runtime, is_own && !pass.bypasses_wrapper ? job.autocast : runtime.autocast);
    const bool gives_loss = model.loss() && !pass.skips_loss;
    (gives_loss ? outputs.loss : outputs.logits) = model(pass.batch.ids, pass);
    if (gives_loss) outputs.logits = std::move(pass.logits);
    router_logits.clear();
  }
  outputs.logits = to_this_card(outputs.logits);
  const Scoped owner(runtime.scope.owner, model.head->trace_name);
  const bool widens_inside = is_wrapped && !model.hooks;
  if (widens_inside) outputs = widened(outputs, job, runtime);
  if (compiles) leave_graph(outputs, job.compilation);
  graph.reset();
  if (is_wrapped && !widens_inside) outputs = widened(outputs, job, runtime);
  if (const auto* fsdp = job.parallelism.as<Fsdp>();
      fsdp && fsdp->version == 2 && fsdp->compute_dtype && outputs.logits) {
    const auto part = counted_as(runtime, Part::logits);
    outputs.logits = to(outputs.logits, *fsdp->compute_dtype);  // its policy's output_dtype
  }
  return outputs;
}

Outputs compute_loss(CausalLm& model, CausalLm* reference, const Job& job, const Batch& batch, bool training) {
  const Scoped owner(batch.ids.runtime().scope.owner, model.head->trace_name);
  if (job.recipe) return recipe_loss(model, reference, job, *job.recipe, batch, training);
  if (job.preference) return {.loss = preference_loss(model, reference, job, *job.preference, {batch, training})};
  if (job.loss.weighting != Loss::Weighting::off) return weigh_tokens(model, reference, job, batch, training);
  Outputs outputs = call_model(model, job, {.batch = batch, .training = training});
  log_token_metrics(outputs.logits, job.metrics);
  return outputs;
}

}  // namespace willfit
