#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

// For 4-bit DPO, TRL opens an autocast that names no dtype. Accelerate's own overrides it, but DeepSpeed has none.
void find_mixed_half_precisions(const Estimate& estimate, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  const auto* zero = job.parallelism.as<Zero>();
  if (!zero || zero->suspends_autocast || !job.preference || !job.preference->own_autocast) return;
  if (estimate.gpu_verdict == Verdict::fits) return;
  Job changed = job;
  std::get<Zero>(changed.parallelism.kind).suspends_autocast = true;
  const int64_t added = estimate.outcome.peaks.allocated - run_on(changed, estimate.reading.gpu).peaks.allocated;
  if (added * 20 < estimate.outcome.peaks.allocated) return;
  found.push_back(
      {.code = "mixed-half-precisions",
       .severity = Severity::warning,
       .settings = {estimate.reading.names.sharding, estimate.reading.names.quantization},
       .message =
           text("Under DeepSpeed this TRL runs 4-bit training in fp16 over bf16 weights, so sums become fp32: {} more.",
                format_bytes(added)),
       .fix = "DeepSpeed 0.18 or TRL 0.29 ends that."});
}

}  // namespace

const Rule mixed_half_precisions_rule{
    .find = find_mixed_half_precisions,
    .pages = {{.code = "mixed-half-precisions",
               .severities = "warning",
               .what = "Preference training of a 4-bit model computes in fp16 over bf16 weights.",
               .why =
                   "Up to 0.28, TRL opens an autocast with CUDA's default dtype, and DeepSpeed before 0.18 leaves it "
                   "on. Each "
                   "adapter then adds an fp16 update to a bf16 result, which gives fp32, so most activations double.",
               .fix = "Use DeepSpeed 0.18 or TRL 0.29, or train without DeepSpeed."}},
};

}  // namespace willfit
