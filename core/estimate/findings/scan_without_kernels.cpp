// transformers' PyTorch fallback for linear attention and Mamba makes each chunk's products whole, in fp32.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_scan_without_kernels(const Estimate& estimate, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  const std::string_view package = job.architecture.scan_package;
  if (package.empty() || job.code.recurrence.fuses_scan || estimate.gpu_verdict == Verdict::fits) return;

  Job changed = job;
  changed.code.recurrence.fuses_scan = changed.code.recurrence.fuses_convolution = true;
  Device unlimited(largest_size);
  const int64_t now = estimate.outcome.peaks.allocated;
  const int64_t saved = now - train(changed, unlimited).peaks.allocated;
  if (saved * 20 < now) return;
  found.push_back(
      {.code = "scan-without-kernels",
       .severity = Severity::warning,
       .message = text("Without {}, the recurrent layers take {} more at the peak.", package, format_bytes(saved)),
       .fix = text("Install {} and causal-conv1d: {}.", package, estimate.describe_change(changed))});
}

}  // namespace

const Rule scan_without_kernels_rule{
    .find = find_scan_without_kernels,
    .pages = {{.code = "scan-without-kernels",
               .severities = "warning",
               .what = "Linear attention or Mamba runs in plain PyTorch.",
               .why = "The fallback makes every chunk's products whole, in fp32, and keeps them for backward.",
               .fix = "Install flash-linear-attention or mamba-ssm, and causal-conv1d."}},
};

}  // namespace willfit
