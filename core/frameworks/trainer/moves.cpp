#include "frameworks/trainer/moves.h"

#include <algorithm>

#include "base/text.h"
#include "frameworks/roles.h"
#include "frameworks/trl/grpo.h"

namespace willfit {
namespace {

void offer_evaluation(Offer& offer) {
  const auto& evaluation = offer.job.evaluation;
  if (!evaluation) return;
  const std::string& name = offer.names.eval_batch_size.name;
  std::vector<Move> ladder;
  if (offer.reader.out.evaluation_batch_is_fixed) {
    ladder.push_back(giving_up(move_to("val_set_size", 0), Sacrifice::data, "evaluation, whose batch is fixed"));
  } else {
    for (int64_t size = evaluation->batch_size / 2; size > 0; size /= 2) ladder.push_back(move_to(name, size));
    offer.vary(count_of(name, evaluation->batch_size, "row", most_varied_rows));
  }
  offer.save("a smaller evaluation batch", ladder);
  if (evaluation->keeps == Evaluation::Keeps::logits && evaluation->batches_kept > 1) {
    offer.save(noting(move_to("eval_accumulation_steps", 1), "The logits of evaluation then pile up in host RAM."));
  }
}

// DeepSpeed stops where its own copy of a size disagrees with Trainer's.
void leave_sizes_to_trainer(const Offer& offer, std::string_view keys, Value::Map& changes) {
  for (const std::string& key : split(keys, " ")) {
    const std::string name = "deepspeed." + key;
    if (offer.settings.has(name) && offer.settings.spelling(name) != "auto") changes.push_back({name, "auto"});
  }
}

}  // namespace

void offer_micro_batch(Offer& offer) {
  const Job& job = offer.job;
  const int64_t size = written_batch(offer);
  const int64_t step = size * job.accumulation;
  const bool needs_two = job.preference && job.preference->kind == Preference::Kind::unpaired;  // for KTO's KL term
  std::vector<Move> smaller;
  std::vector<Move> larger;
  for (const int64_t other : divisors_below(step, std::max(size, most_varied_rows) + 1)) {
    if (other < size && (other > 1 || !needs_two)) smaller.push_back(batch_of(offer, other, step / other));
    if (other > size) larger.insert(larger.begin(), batch_of(offer, other, step / other));
  }
  offer.save("a smaller micro batch", smaller);
  if (!larger.empty()) offer.moves.luxuries.push_back({"a larger micro batch", larger});
  offer.vary(count_of(offer.names.batch_size.name, size, job.preference && job.rows_of(1) > 1 ? "pair" : "row",
                      most_varied_rows));
  offer.vary(count_of(offer.names.accumulation.name, job.accumulation, "micro batch", 128));

  Move repair{.label = "DeepSpeed's sizes left to Trainer"};
  leave_sizes_to_trainer(
      offer, "train_micro_batch_size_per_gpu gradient_accumulation_steps train_batch_size gradient_clipping",
      repair.changes);
  offer.moves.repairs.push_back(repair);
}

int64_t written_batch(const Offer& offer) {
  const Job& job = offer.job;
  const bool counts_prompts = job.grpo && offer.reader.out.framework != "vlm-r1" &&
                              grpo_habits(offer.reader.out.stack).batching == GrpoHabits::Batching::prompts;
  return counts_prompts ? job.batch_size / job.grpo->group : job.batch_size;
}

Move batch_of(const Offer& offer, int64_t size, int64_t accumulation) {
  Move move = move_to(offer.names.batch_size.name, size);
  move.changes.push_back({offer.names.accumulation.name, accumulation});
  leave_sizes_to_trainer(offer, "train_micro_batch_size_per_gpu gradient_accumulation_steps", move.changes);
  if (const std::string key = "accelerate.deepspeed_config.gradient_accumulation_steps"; offer.settings.has(key)) {
    move.changes.push_back({key, accumulation});
  }
  if (const auto& grpo = offer.job.grpo; grpo && offer.settings.has("steps_per_generation")) {
    move.changes.push_back({"steps_per_generation", std::max<int64_t>(grpo->rollout.rows / size, 1)});
  }
  return move;
}

void offer_allocator(Offer& offer) {
  if (offer.job.cuda.allocator.expandable_segments || offer.reader.out.gpu.system != System::plain_linux) return;
  const std::string old_name = "PYTORCH_CUDA_ALLOC_CONF";
  const bool has_new_name = !offer.reader.variable(old_name) && offer.reader.variable("PYTORCH_ALLOC_CONF");
  const std::string name = has_new_name ? "PYTORCH_ALLOC_CONF" : old_name;
  std::vector<std::string> options = split(offer.reader.variable(name).value_or(""), ",");
  std::erase_if(options, [](const std::string& option) { return option.starts_with("expandable_segments"); });
  options.emplace_back("expandable_segments:True");
  offer.save({.label = "expandable_segments", .changes = {{"env." + name, join(options, ",")}}});
}

void offer_free_savings(Offer& offer) {
  offer_allocator(offer);
  offer_evaluation(offer);
}

void offer_attention(Offer& offer, const Move& sdpa, const Move& flash) {
  const Job& job = offer.job;
  const bool has_flash =
      offer.reader.out.gpu.compute_capability >= 80 && (is_half(job.loading.dtype) || job.mixed_dtype());
  std::vector<Move> ladder;
  // SDPA leaves out the cap on scores, which changes the model.
  if (job.code.attention == AttentionKind::eager && !job.architecture.caps_scores) ladder.push_back(sdpa);
  const std::string_view kernel = offer.reader.out.flash_name;
  if (job.code.attention != AttentionKind::flash && has_flash && job.code.has_flash) {
    const char* package =
        kernel.starts_with("kernels-") ? "It needs the package kernels." : "It needs the package flash-attn.";
    ladder.push_back(kernel == "flex_attention" ? flash : noting(flash, package));
  }
  offer.save("leaner attention", ladder);
  offer.moves.repairs.push_back(sdpa);
}

void offer_attention(Offer& offer) {
  const std::string& name = offer.names.attention.name;
  offer_attention(offer, move_to(name, "sdpa"), move_to(name, offer.reader.out.flash_name));
}

void offer_batches(Offer& offer) {
  if (offer.job.optimizer.kind == OptimizerKind::adamw_foreach && !offer.settings.has("optimizers")) {
    offer.save(move_to(offer.names.optimizer.name, "adamw_torch_fused"));
  }
  offer_micro_batch(offer);
  if (offer.job.grpo) offer_rollouts(offer);
  offer_turns(offer);
}

void offer_checkpointing(Offer& offer, const Move& further) {
  const Reading& reading = offer.reader.out;
  const std::string& name = offer.names.checkpointing.name;
  const bool on = !reading.checkpointing_is_negated;
  const bool is_on = offer.job.checkpointing != Checkpointing::off || offer.job.checkpoints_inside_layers;
  std::vector<Move> ladder;
  if (!is_on && reading.checkpointing_if_on != Checkpointing::off) ladder.push_back(move_to(name, on));
  if (!further.changes.empty() && offer.job.offloads == Job::Offloads::nothing) {
    Move both = further;
    if (!ladder.empty()) both.changes.insert(both.changes.begin(), {name, on});
    ladder.push_back(both);
  }
  offer.save("checkpointing", ladder);
  if (is_on && reading.asks_for_checkpointing) offer.spend(move_to(name, !on));
  offer.vary({.name = name, .given = is_on == on, .values = {on, !on}});
}

}  // namespace willfit
