// Memory that the allocator has reserved and cannot use. Expandable segments give most of it back.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_fragmentation(const Estimate& estimate, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  const Gpu& gpu = estimate.reading.gpu;
  const int64_t without = estimate.outcome.peaks.allocated + job.cuda.context_bytes + gpu.in_use;
  const bool decides = estimate.need.best > gpu.capacity && without < gpu.capacity;
  if (!decides || job.cuda.allocator.expandable_segments) return;

  Job changed = job;
  changed.cuda.allocator.expandable_segments = true;
  found.push_back({.code = "fragmentation",
                   .severity = Severity::warning,
                   .settings = {{.name = "env.PYTORCH_CUDA_ALLOC_CONF"}},
                   .message = text("The tensors alone would fit. Another {} is reserved in pieces too small to use.",
                                   format_bytes(estimate.need.best - without)),
                   .fix = text("Put PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True before the command: {}.",
                               estimate.describe_change(changed))});
}

}  // namespace

const Rule fragmentation_rule{
    .find = find_fragmentation,
    .pages = {{.code = "fragmentation",
               .severities = "warning",
               .what = "The tensors would fit, and the allocator's unusable pieces do not.",
               .why = "A freed block serves only requests that fit inside its own segment.",
               .fix = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."}},
};

}  // namespace willfit
