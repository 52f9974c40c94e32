// In GRPO the batch size counts completions, so the largest that fits is a multiple of the group.
#include <numeric>

#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_large_grpo_batch(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  if (!job.grpo || job.grpo->engine || estimate.gpu_verdict == Verdict::fits) return;
  const Grpo& grpo = *job.grpo;
  const int64_t stride = grpo.group / std::gcd(grpo.group, job.parallelism.ranks * grpo.steps_per_generation);
  const auto with_rows = [&](int64_t rows) {
    Grpo smaller = grpo;
    smaller.rollout.rows = rows * grpo.steps_per_generation;
    if (grpo.scored_rows > 0) smaller.scored_rows = rows;
    Job changed = job;
    changed.batch_size = rows;
    changed.grpo = smaller;
    return changed;
  };

  int64_t good = 0;
  for (int64_t bad = ceil_div(job.batch_size, stride); bad - good > 1;) {
    const int64_t middle = good + ((bad - good) / 2);
    const Need need = find_need_quickly(with_rows(middle * stride), reading.gpu, doubt_of(estimate.basis));
    (need.on(reading.gpu) == Verdict::fits ? good : bad) = middle;
  }
  // The quick estimate is at the low end.
  for (; good > 1; --good) {
    const Job changed = with_rows(good * stride);
    const Need need = find_need(changed, reading.gpu, doubt_of(estimate.basis)).need;
    if (need.on(reading.gpu) == Verdict::fits) break;
  }
  if (good == 0) return;
  const Named& setting = reading.names.batch_size;
  found.push_back({.code = "large-grpo-batch",
                   .severity = Severity::warning,
                   .settings = {setting},
                   .message = text("Each backward pass holds {} completions with their prompts.", job.batch_size),
                   .fix = text("Set {} to {}, and accumulate to keep the step: {}.", setting.name, good * stride,
                               estimate.describe_change(with_rows(good * stride)))});
}

}  // namespace

const Rule large_grpo_batch_rule{
    .find = find_large_grpo_batch,
    .pages =
        {{.code = "large-grpo-batch",
          .severities = "warning",
          .what = "GRPO's micro batch has more completions than fit.",
          .why =
              "The batch size counts completions, and each holds its prompt, its image and its logits until backward. "
              "Whole groups must remain.",
          .fix = "Lower the batch size as the message says, and accumulate."}},
};

}  // namespace willfit
