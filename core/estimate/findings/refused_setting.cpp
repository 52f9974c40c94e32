// A setting at which the framework stops with an error.
#include "estimate/findings.h"

namespace willfit {
namespace {

// Each layer's own backward then runs through the tower, and the second finds its graph freed.
bool goes_back_through_tower_twice(const Estimate& estimate) {
  const Job& job = estimate.reading.job;
  const bool has_gradient =
      estimate.outcome.model.trains_vision || (job.inputs_require_grad && job.code.towers_take_input_gradients);
  return job.code.image_bypasses_checkpoints && job.checkpointing == Checkpointing::reentrant &&
         job.rows.image_tokens > 0 && has_gradient && estimate.reading.framework != "unsloth";
}

void find_refused_setting(const Estimate& estimate, std::vector<Finding>& found) {
  std::vector<Objection> objections = estimate.reading.refused;
  if (goes_back_through_tower_twice(estimate)) {
    objections.push_back({estimate.reading.names.checkpointing,
                          "Reentrant checkpointing goes back through this model's tower once for each layer that "
                          "attends to the image, and fails the second time.",
                          "Set use_reentrant to false in gradient_checkpointing_kwargs."});
  }
  for (const Objection& objection : objections) {
    found.push_back({.code = "refused-setting",
                     .severity = Severity::error,
                     .settings = {objection.setting},
                     .message = objection.reason,
                     .fix = objection.fix});
  }
}

}  // namespace

const Rule refused_setting_rule{
    .find = find_refused_setting,
    .pages = {{.code = "refused-setting",
               .severities = "error",
               .what = "This release raises an error at the setting.",
               .why = "Its source checks for this combination.",
               .fix = "As the message says."}},
};

}  // namespace willfit
