// FlashAttention needs compute capability 8.0, and inputs in 16 bits.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_flash_attention_unusable(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  // Unsloth picks its kernel by the card, and xFormers stands in where FlashAttention cannot run.
  if (job.code.attention != AttentionKind::flash || reading.framework == "unsloth") return;
  const Named& setting = reading.names.attention;
  Finding finding{.code = "flash-attention-unusable", .severity = Severity::error, .settings = {setting}};
  if (reading.gpu.compute_capability < 80) {
    finding.message =
        text("FlashAttention does not run on a {}: it needs an Ampere card or a later one.", reading.gpu.name);
    finding.fix = text("Set {} to sdpa.", setting.name);
  } else if (job.loading.dtype == DType::float32 && !job.mixed_dtype()) {
    finding.message = "FlashAttention takes only 16-bit inputs, and this job runs in float32.";
    finding.fix = text("Set {} to bfloat16, or turn bf16 on.", reading.names.dtype.name);
  } else {
    return;
  }
  found.push_back(finding);
}

}  // namespace

const Rule flash_attention_unusable_rule{
    .find = find_flash_attention_unusable,
    .pages = {{.code = "flash-attention-unusable",
               .severities = "error",
               .what = "FlashAttention cannot run in this job.",
               .why = "It needs an Ampere card or a later one, and 16-bit inputs.",
               .fix = "Use sdpa, or 16 bits."}},
};

}  // namespace willfit
