// TRL's trainer/grpo_trainer.py, VLM-R1's fork of it, and Unsloth's models/rl_replacements.py.
#include "loops/grpo.h"

#include <algorithm>
#include <iterator>

#include "loops/colocated.h"
#include "loops/forward.h"
#include "loops/generate.h"
#include "tensor/ops.h"

namespace willfit {

GrpoLoop::GrpoLoop(const Job& job, const Grpo& grpo, Process& process, LoadedModel& policy, LoadedModel* reference,
                   bool folds)
    : job_(job), grpo_(grpo), process_(process), policy_(policy), reference_(reference), folds_(folds) {
  for (const auto& judge : grpo.judges) {
    judges_.emplace_back(*judge, process, LoadedModel::Role::reference).strategy->prepare(nullptr);
  }
  if (!grpo.engine) return;
  const std::vector<Tensor> lent = offload();
  engine_ = std::make_unique<Colocated>(job, grpo, process, policy.summary.frozen_bytes);
  for (const Tensor& tensor : lent) tensor.move_to(process.runtime.context());
}

std::vector<Tensor> GrpoLoop::offload() const {
  std::vector<Tensor> moved = grpo_.offloads_optimizer ? policy_.strategy->moments() : std::vector<Tensor>();
  for (const LoadedModel* model : {&policy_, reference_}) {
    if (model && grpo_.offloads_model) std::ranges::copy(model->strategy->loose_weights(), std::back_inserter(moved));
  }
  std::erase_if(moved, [](const Tensor& tensor) { return !tensor.has_memory() || tensor.memory().is_host(); });
  for (const Tensor& tensor : moved) tensor.move_to(process_.host.each_rank());
  if (!moved.empty()) process_.runtime.context().empty_cache();
  return moved;
}

GrpoLoop::~GrpoLoop() = default;

void GrpoLoop::roll_out(const Rows& prompts, int64_t count) {
  Runtime& runtime = process_.runtime;
  const auto grad_mode = no_grad(runtime);
  process_.enter(Phase::rollout);
  Rollout fresh{.batch = fetch_batch(job_, prompts, count, runtime)};
  fresh.batch.labels.reset();
  if (!grpo_.distillation || grpo_.distillation->generates) complete(fresh.batch);

  process_.enter(Phase::score);
  const Layout whole({count, fresh.batch.ids.size(1) + grpo_.rollout.new_tokens}, DType::int64);
  fresh.batch.ids = runtime.empty(whole, "prompts and completions");
  fresh.batch.mask_or_positions = runtime.empty(whole, "attention_mask");
  if (grpo_.scores_old_policy) fresh.scores.push_back(score(policy_.model, fresh.batch, true));
  if (grpo_.reference != Grpo::Reference::none) {
    fresh.scores.push_back(score(reference_ ? reference_->model : policy_.model, fresh.batch, false));
  }
  for (LoadedModel& judge : judges_) {
    if (!grpo_.distillation) fresh.scores.push_back(score(judge.model, fresh.batch, false));
  }

  // Shuffling copies the rows while the last rollout is still in the buffer.
  const std::vector<Tensor> in_order = fresh.scores;
  for (Tensor& scores : fresh.scores) scores = runtime.empty(scores.layout(), "kept from a scoring pass");
  if (const Tensor& pixels = fresh.batch.pixels; pixels && !older_rollouts_) {
    const Shape shape = pixels.shape().with(0, checked_product(count, grpo_.rollouts_kept - 1));
    older_rollouts_ = runtime.empty({shape, pixels.dtype()}, "buffered pixel_values");
  }
  rollout_ = std::move(fresh);
}

void GrpoLoop::complete(const Batch& prompts) {
  Strategy& strategy = *policy_.strategy;
  if (grpo_.generator == Grpo::Generator::transformers) {
    Generation generation = grpo_.rollout;
    generation.rows = prompts.ids.size(0);
    if (grpo_.gathers) strategy.gather_all();
    // PEFT generates with its base model, whose forward is not the wrapped one.
    const bool is_bare = job_.lora && !is_unsloth();
    generate(policy_.model, job_, generation, {.batch = prompts, .bypasses_wrapper = is_bare}, nullptr, folds_);
    strategy.release_all();
    return;
  }
  if (engine_) grpo_.sync_groups > 0 ? engine_->wake_weights() : engine_->wake();
  send_weights();
  if (!engine_) return;
  const std::vector<Tensor> lent = offload();
  if (grpo_.sync_groups > 0) engine_->wake();
  engine_->generate_and_sleep(prompts.ids.size(0), prompts.ids.size(1));
  for (const Tensor& tensor : lent) tensor.move_to(process_.runtime.context());
}

// With adapters, the engine gets merged weights.
void GrpoLoop::send_weights() {
  if (grpo_.engine_shares_weights) return;
  const auto* zero = job_.parallelism.as<Zero>();
  if (zero && zero->stage == 3 && grpo_.sync_groups > 1) {
    const Layout group({ceil_div(policy_.summary.weight_bytes, grpo_.sync_groups)}, DType::uint8);
    process_.runtime.empty(group, {.op = "weights gathered for the engine", .part = Part::weight_copies});
  } else if (job_.lora || grpo_.sync_groups == 1) {
    policy_.strategy->gather_all();
    if (job_.lora) merge_adapters(policy_.model, process_.host.each_rank());
    policy_.strategy->release_all();
  }
}

Pass GrpoLoop::pass_over(const Batch& batch, int64_t rows) const {
  Pass pass{.batch = batch};
  if (is_unsloth()) pass.batch.padded = false;  // it moves padding to the right, and drops the mask
  pass.batch.ids = slice(batch.ids, 0, rows);
  if (batch.pixels) pass.batch.pixels = slice(batch.pixels, 0, rows);
  pass.batch.predicted = rows * grpo_.rollout.new_tokens;
  keep_own_piece(pass.batch, job_.sequence);
  if (!grpo_.logits_cover_prompt) pass.logits_to_keep = grpo_.rollout.new_tokens + 1;
  return pass;
}

// Two chunks show all that more of them would.
Tensor GrpoLoop::score(CausalLm& model, const Batch& batch, bool adapters_on) const {
  const int64_t count = batch.ids.size(0);
  const int64_t chunk = grpo_.scored_rows > 0 ? grpo_.scored_rows : count;
  Tensor scores;
  Tensor logits;
  for (int64_t left = std::min(count, 2 * chunk); left > 0; left -= chunk) {
    Pass pass = pass_over(batch, std::min(left, chunk));
    pass.adapters_on = adapters_on;
    pass.skips_loss = grpo_.head == Grpo::Head::fused_rows;
    scores = log_probs(model, pass, false, logits);
  }
  return scores;
}

// `logits` is the local of the original's loop over chunks, which outlives each turn.
Tensor GrpoLoop::log_probs(CausalLm& model, const Pass& pass, bool logs_entropy, Tensor& logits) const {
  Runtime& runtime = process_.runtime;
  const Scoped owner(runtime.scope.owner, model.head->trace_name);
  Outputs outputs = call_model(model, job_, pass);
  if (outputs.loss) return outputs.loss;
  const auto part = counted_as(runtime, Part::logits);
  logits = slice(outputs.logits, 1, outputs.logits.size(1) - 1);
  if (!grpo_.keeps_outputs) outputs = {};
  if (!grpo_.logits_cover_prompt && logits.size(1) > grpo_.rollout.new_tokens) {
    logits = slice(logits, 1, grpo_.rollout.new_tokens);
  }
  logits = divide_by_temperature(logits, grpo_.division);
  Tensor result = summed_log_probs(logits, grpo_.log_probs);
  const auto grad_mode = no_grad(runtime);
  if (logs_entropy) log_entropy(logits, grpo_.entropy);
  return result;
}

Tensor GrpoLoop::distill(Pass pass, const Distillation& options) {
  const Scoped owner(process_.runtime.scope.owner, policy_.model.head->trace_name);
  if (options.reads_data && pass.logits_to_keep > 0) {  // a row of the data may be labelled throughout
    pass.logits_to_keep = std::max(pass.logits_to_keep, job_.rows.tokens);
  }
  const Outputs student = call_model(policy_.model, job_, pass);
  Outputs teacher;
  if (!options.asks_server) {
    const auto grad_mode = no_grad(process_.runtime);
    pass.adapters_on = false;
    teacher = call_model(judges_.empty() ? policy_.model : judges_.front().model, job_, pass);
  }
  return distillation_loss(student.logits, teacher.logits, options);
}

Tensor GrpoLoop::loss(int64_t rows, bool training) {
  Pass pass = pass_over(rollout_.batch, rows);
  pass.training = training;
  if (grpo_.distillation) return distill(pass, *grpo_.distillation);
  pass.reference_scores = std::ssize(rollout_.scores);
  Tensor logits;
  return log_probs(policy_.model, pass, true, logits);
}

}  // namespace willfit
