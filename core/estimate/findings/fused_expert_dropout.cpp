// PEFT's ParamWrapper adds the update to the weight, so it has no input to drop out, and raises.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_fused_expert_dropout(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  if (!reading.job.lora || estimate.outcome.model.lora.fused_experts == 0) return;
  if (reading.job.lora->decomposes) {
    found.push_back({.code = "refused-setting",
                     .severity = Severity::error,
                     .settings = {reading.names.lora_targets},
                     .message = "The LoRA targets cover fused experts, for which PEFT refuses DoRA.",
                     .fix = "Use plain LoRA, or target only the attention."});
  }
  if (!reading.job.lora->dropout) return;
  found.push_back(
      {.code = "fused-expert-dropout",
       .severity = Severity::error,
       .settings = {reading.names.lora_dropout, reading.names.lora_targets},
       .message = "The LoRA targets cover fused experts, for which PEFT refuses dropout. It is 0.05 unless set.",
       .fix = text("Set {} to 0, or target only the attention.", reading.names.lora_dropout.name)});
}

}  // namespace

const Rule fused_expert_dropout_rule{
    .find = find_fused_expert_dropout,
    .pages =
        {{.code = "fused-expert-dropout",
          .severities = "error",
          .what = "LoRA with dropout covers fused experts.",
          .why = "PEFT adds the update to the experts' weight, so it has no input to drop out. TRL's default is 0.05.",
          .fix = "Set lora_dropout to 0."}},
};

}  // namespace willfit
