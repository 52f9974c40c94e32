#include "loops/colocated.h"

#include <algorithm>

namespace willfit {

Colocated::Colocated(const Job& job, const Grpo& grpo, Process& process, int64_t frozen_bytes)
    : grpo_(grpo), process_(process), engine_(*grpo.engine, job.architecture, process) {
  engine_.start(grpo.engine_shares_weights ? std::optional(frozen_bytes) : std::nullopt);
  bytes_awake_ = process.watched().allocated();
  if (!grpo.engine_shares_weights) sleep();  // Unsloth's stays awake until it has first generated
}

void Colocated::sleep() {
  using Level = VllmEngine::Sleep;
  if (grpo_.sleep == Grpo::Sleep::never) return;
  if (grpo_.sleep == Grpo::Sleep::drops_cache) {
    engine_.sleep(Level::cache_only);
  } else {
    engine_.sleep(grpo_.sleep == Grpo::Sleep::drops_weights ? Level::everything : Level::weights_to_host);
  }
}

void Colocated::wake_weights() {
  if (grpo_.sleep == Grpo::Sleep::never) return;
  process_.runtime.context().empty_cache();
  engine_.wake_weights();
}

void Colocated::wake() {
  if (grpo_.sleep == Grpo::Sleep::never) return;
  process_.runtime.context().empty_cache();
  engine_.wake();
  process_.enter(Phase::rollout);
}

void Colocated::generate_and_sleep(int64_t rows, int64_t prompt_tokens) {
  const int64_t sequences = checked_product(rows, grpo_.engine->tensor_parallel);
  engine_.step(checked_product(sequences, prompt_tokens), sequences,
               {.filters = grpo_.rollout.top_k || grpo_.rollout.top_p, .logprobs = true});
  sleep();
}

void Colocated::note_in(Outcome& outcome) const {
  outcome.engine = figures();
  const Phase phase = process_.watched().peaks().phase;
  if (phase == Phase::capture || phase == Phase::wake || phase == Phase::rollout) {
    outcome.resident = std::max(outcome.resident, bytes_awake_);
  }
}

EngineFigures Colocated::figures() const {
  const VllmEngine::Accounts& accounts = engine_.accounts();
  return {.kv_tokens = engine_.kv_tokens(), .least_share = accounts.share - accounts.left + engine_.least_pool_bytes()};
}

}  // namespace willfit
