// In GRPO the micro batch counts completions, and accumulation multiplies what is generated at once.
#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_large_rollout(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  const Phase phase = estimate.outcome.peaks.phase;
  if (std::ranges::count(reading.findings, "standby-never-sleeps", &Finding::code) > 0) return;
  if (!job.grpo || job.grpo->steps_per_generation == 1 || estimate.gpu_verdict == Verdict::fits) return;
  const bool scores_all_at_once = phase == Phase::score && job.grpo->scored_rows == 0;
  if (!scores_all_at_once && (phase != Phase::rollout || job.grpo->generator != Grpo::Generator::transformers)) return;

  Grpo smaller = *job.grpo;
  const int64_t in_one_step = job.batch_size * job.parallelism.ranks;
  smaller.steps_per_generation = std::lcm(smaller.group, in_one_step) / in_one_step;
  smaller.rollout.rows = job.batch_size * smaller.steps_per_generation;
  if (smaller.rollout.rows >= job.grpo->rollout.rows) return;
  Job changed = job;
  changed.grpo = smaller;
  found.push_back(
      {.code = "large-rollout",
       .severity = Severity::warning,
       .settings = {reading.names.accumulation},
       .message =
           text("Accumulation is not free here: the {} rows of all {} micro batches are {} at once.",
                job.grpo->rollout.rows, job.grpo->steps_per_generation, scores_all_at_once ? "scored" : "generated"),
       .fix = text("Set steps_per_generation (before TRL 0.18, {1}) to {0}: {2}.", smaller.steps_per_generation,
                   reading.names.accumulation.name, estimate.describe_change(changed))});
}

}  // namespace

const Rule large_rollout_rule{
    .find = find_large_rollout,
    .pages = {{.code = "large-rollout",
               .severities = "warning",
               .what = "GRPO generates or scores the rows of a whole optimizer step at once.",
               .why = "From TRL 0.17 a rollout holds the batch size times the accumulation. Unsloth before 2026 also "
                      "scores them "
                      "all in one pass.",
               .fix = "Lower steps_per_generation, or the accumulation."}},
};

}  // namespace willfit
