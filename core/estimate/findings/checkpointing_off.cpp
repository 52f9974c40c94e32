// Without checkpointing every layer keeps its activations until backward.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_checkpointing_off(const Estimate& estimate, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  const int64_t kept =
      estimate.peak[Part::activations] + estimate.peak[Part::attention] + estimate.peak[Part::kv_cache];
  const bool matters = estimate.gpu_verdict != Verdict::fits && kept * 10 >= estimate.outcome.peaks.allocated;
  if (estimate.reading.asks_for_checkpointing || job.checkpointing != Checkpointing::off ||
      job.checkpoints_inside_layers || estimate.reading.checkpointing_if_on == Checkpointing::off || !matters) {
    return;
  }

  Job changed = job;
  changed.checkpointing = estimate.reading.checkpointing_if_on;
  changed.inputs_require_grad = true;
  changed.uses_cache = false;
  const Named& setting = estimate.reading.names.checkpointing;
  std::string_view value = estimate.reading.checkpointing_word;
  if (value.empty()) value = estimate.reading.checkpointing_is_negated ? "false" : "true";
  const auto* zero = job.parallelism.as<Zero>();
  const bool may_crash =
      zero && zero->stage == 3 && job.loading.quantization && changed.checkpointing == Checkpointing::non_reentrant;
  found.push_back(
      {.code = "checkpointing-off",
       .severity = Severity::warning,
       .settings = {setting},
       .message = text("Gradient checkpointing is off, so all {} layers keep their activations: {}.",
                       job.architecture.layers, format_bytes(kept)),
       .fix = text("Set {} to {}: {}. Training stays the same, and runs each forward pass twice.", setting.name, value,
                   estimate.describe_change(changed)) +
              (may_crash ? " Over 4-bit weights it can crash under ZeRO-3, so prefer ZeRO-2 with it." : "")});
}

}  // namespace

const Rule checkpointing_off_rule{
    .find = find_checkpointing_off,
    .pages = {{.code = "checkpointing-off",
               .severities = "warning",
               .what = "Every layer keeps its activations until backward.",
               .why = "They grow with rows, length and layers. No ZeRO stage, FSDP or adapter type splits them, so "
                      "more GPUs do "
                      "not help.",
               .fix = "Turn gradient checkpointing on. Training stays the same, and each forward pass runs twice."}},
};

}  // namespace willfit
