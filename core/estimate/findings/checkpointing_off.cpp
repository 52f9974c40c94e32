// Without checkpointing every layer keeps its activations until backward.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {

void find_checkpointing_off(const Estimate& estimate, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  const int64_t kept =
      estimate.peak[Part::activations] + estimate.peak[Part::attention] + estimate.peak[Part::kv_cache];
  const bool matters = estimate.verdict != Verdict::fits && kept * 10 >= estimate.outcome.peaks.allocated;
  if (job.checkpointing != Checkpointing::off || estimate.reading.checkpointing_if_on == Checkpointing::off ||
      !matters) {
    return;
  }

  Job changed = job;
  changed.checkpointing = estimate.reading.checkpointing_if_on;
  changed.inputs_require_grad = true;
  changed.uses_cache = false;
  const Named& setting = estimate.reading.names.checkpointing;
  found.push_back({.code = "checkpointing-off",
                   .severity = Severity::warning,
                   .settings = {setting},
                   .message = text("Gradient checkpointing is off, so all {} layers keep their activations: {}.",
                                   job.architecture.layers, format_bytes(kept)),
                   .fix = text("Set {} to true: {}. Training stays the same, and runs each forward pass twice.",
                               setting.name, estimate.describe_change(changed))});
}

}  // namespace willfit
