// Scores and masks grow with the square of the length. SDPA makes them too, where its fused kernels do not apply.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_quadratic_attention(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  const int64_t bytes = estimate.peak[Part::attention];
  if (estimate.gpu_verdict == Verdict::fits || bytes * 5 < estimate.outcome.peaks.allocated) return;

  const bool eager = job.code.attention == AttentionKind::eager;
  const Named& setting = reading.names.attention;
  Finding finding{.code = "quadratic-attention",
                  .severity = Severity::warning,
                  .settings = {setting},
                  .message = text("{} holds {} that grow with the square of the length.",
                                  eager ? "Eager attention" : "Here SDPA", format_bytes(bytes)),
                  .fix = text("Lower {}: half the length takes a quarter of that.", reading.names.length.name)};
  const bool has_flash = reading.gpu.compute_capability >= 80 && (job.mixed_dtype() || is_half(job.loading.dtype));
  if (has_flash && job.code.has_flash) {
    Job changed = job;
    changed.code.attention = AttentionKind::flash;
    finding.fix = text("Set {} to {}: {}.", setting.name, reading.flash_name, estimate.describe_change(changed));
  }
  found.push_back(finding);
}

}  // namespace

const Rule quadratic_attention_rule{
    .find = find_quadratic_attention,
    .pages = {{.code = "quadratic-attention",
               .severities = "warning",
               .what = "Attention holds tensors that grow with the square of the length.",
               .why = "Eager attention makes whole scores. So does SDPA without a fused kernel, and it needs a mask "
                      "for padding "
                      "and windows.",
               .fix = "Use FlashAttention, or shorter rows."}},
};

}  // namespace willfit
