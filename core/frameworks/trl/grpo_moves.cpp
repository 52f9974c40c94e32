// GRPO's own moves: how much is generated at a time, and the engine that does it.
#include <numeric>

#include "base/text.h"
#include "engines/vllm_options.h"
#include "frameworks/roles.h"
#include "frameworks/trainer/moves.h"
#include "frameworks/trl/grpo.h"
#include "frameworks/unsloth/unsloth.h"

namespace willfit {
namespace {

GrpoHabits habits_of(const Offer& offer) {
  if (offer.reader.out.framework == "vlm-r1") return {.batching = GrpoHabits::Batching::completions};
  return grpo_habits(offer.reader.out.stack);
}

// The weights do not change within a step, so its completions can be made in several rounds.
void offer_rounds(Offer& offer, const Grpo& grpo) {
  const Job& job = offer.job;
  if (!habits_of(offer).has_generation_batch || grpo.steps_per_generation > job.accumulation) return;
  std::vector<Move> ladder;
  for (const int64_t rows : divisors_below(grpo.rollout.rows, grpo.rollout.rows)) {
    if (rows * job.parallelism.ranks % grpo.group != 0) continue;
    ladder.push_back(move_to("generation_batch_size", rows * job.parallelism.ranks));
    if (offer.settings.has("steps_per_generation")) ladder.back().changes.push_back({"steps_per_generation", {}});
  }
  offer.save("fewer completions at a time", ladder);
}

// Under standby, Unsloth replaces the share unless it is told not to.
Value::Map keeping_share(const Offer& offer, const Grpo& grpo) {
  if (!grpo.engine_shares_weights || !grpo.engine->sleep_mode) return {};
  const UnslothHabits habits = unsloth_habits(offer.reader.out.stack);
  if (habits.standby == UnslothHabits::Standby::as_given) return {};
  if (habits.standby_can_be_overridden) return {{"env.UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE", "1"}};
  Value::Map off{{"env.UNSLOTH_VLLM_STANDBY", "0"}};
  if (offer.settings.is_on("unsloth_vllm_standby")) off.push_back({"unsloth_vllm_standby", false});
  return off;
}

void offer_engine(Offer& offer, const Grpo& grpo) {
  const bool can_sleep = !grpo.engine_shares_weights || grpo.engine->sleep_mode;
  if (grpo.sleep == Grpo::Sleep::never && can_sleep && offer.has("trl", {0, 23}) &&
      offer.reader.out.framework != "ms-swift") {
    offer.save(move_to("vllm_enable_sleep_mode", true));
  }
  offer_engine_share(offer, keeping_share(offer, grpo));
}

}  // namespace

void offer_rollouts(Offer& offer) {
  if (!offer.job.grpo) return;
  const Grpo& grpo = *offer.job.grpo;
  if (grpo.engine) offer_engine(offer, grpo);
  offer_rounds(offer, grpo);
  const auto* zero = offer.job.parallelism.as<Zero>();
  if (zero && zero->stage == 3 && grpo.gathers && !grpo.engine && offer.reader.out.framework == "trl") {
    offer.save(slowing(move_to("ds3_gather_for_generation", false), "Each new token then gathers every layer."));
  }
}

void offer_smaller_groups(Offer& offer) {
  if (!offer.job.grpo) return;
  const Job& job = offer.job;
  const Grpo& grpo = *job.grpo;
  const GrpoHabits habits = habits_of(offer);
  const int64_t ranks = job.parallelism.ranks;
  const int64_t step = written_batch(offer) * job.accumulation;
  const auto group_of = [&](int64_t size) {
    return giving_up(move_to("num_generations", size), Sacrifice::data,
                     text("groups: {} completions of each prompt, from {}", size, grpo.group));
  };
  std::vector<Move> ladder;
  for (const int64_t size : divisors_below(step * ranks, grpo.group)) {
    if (size < 2) continue;
    Move move = group_of(size);
    const int64_t rows = size / std::gcd(size, ranks);  // the fewest on each rank that make whole groups
    if (habits.batching == GrpoHabits::Batching::completions || habits.has_generation_batch) {
      const Move batch = batch_of(offer, rows, step / rows);
      move.changes.insert(move.changes.end(), batch.changes.begin(), batch.changes.end());
    }
    if (habits.has_generation_batch) {
      move.changes.insert(move.changes.end(), {{"steps_per_generation", {}}, {"generation_batch_size", rows * ranks}});
    }
    ladder.push_back(move);
  }
  offer.save("smaller groups", ladder);
  for (const int64_t size : divisors_below(grpo.rollout.rows * ranks, grpo.group)) {
    if (size > 1) offer.moves.repairs.push_back(group_of(size));
  }
  Quantity groups{.name = "num_generations", .given = grpo.group, .step = "completion", .binds = true};
  for (int64_t size = 2; size <= std::max<int64_t>(grpo.group, 16); ++size) groups.values.emplace_back(size);
  offer.vary(groups);

  // Where a whole step is generated at once, only a smaller step makes that less.
  if (habits.batching != GrpoHabits::Batching::whole_step || habits.has_generation_batch) return;
  ladder.clear();
  for (const int64_t rows : divisors_below(step, step)) {
    ladder.push_back(
        giving_up(batch_of(offer, 1, rows), Sacrifice::data,
                  text("the global batch: {} completions in a step, from {}", rows * ranks, step * ranks)));
  }
  offer.save("a smaller step", ladder);
}

}  // namespace willfit
