#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

// Trainer accumulates under `no_sync`, in which FSDP keeps every gradient whole.
void find_unsharded_gradients(const Estimate& estimate, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  const auto* fsdp = job.parallelism.as<Fsdp>();
  if (!fsdp || fsdp->reduces_every_micro_batch || job.accumulation == 1 || job.parallelism.ranks == 1) return;
  const int64_t bytes = estimate.peak[Part::gradients];
  if (estimate.gpu_verdict == Verdict::fits || bytes * 10 < estimate.outcome.peaks.allocated) return;
  Job changed = job;
  changed.accumulation = 1;
  found.push_back(
      {.code = "unsharded-gradients",
       .severity = Severity::warning,
       .settings = {estimate.reading.names.accumulation},
       .message = text("While it accumulates, FSDP keeps whole gradients on every GPU: {}.", format_bytes(bytes)),
       .fix = text("Set {} to 1: {}. Trainer's sync_each_batch does the same and keeps the batch.",
                   estimate.reading.names.accumulation.name, estimate.describe_change(changed))});
}

}  // namespace

const Rule unsharded_gradients_rule{
    .find = find_unsharded_gradients,
    .pages = {{.code = "unsharded-gradients",
               .severities = "warning",
               .what = "FSDP keeps whole gradients on every GPU.",
               .why = "Trainer accumulates under no_sync, which puts off the reduction that shards them.",
               .fix =
                   "Do not accumulate, or set sync_each_batch in accelerator_config's gradient_accumulation_kwargs."}},
};

}  // namespace willfit
