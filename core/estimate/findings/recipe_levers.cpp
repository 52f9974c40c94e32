// What torchtune and torchtitan can save without changing the training: the loss's copies, and the gradients.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

bool weighs(const Estimate& estimate, Part part) { return estimate.peak[part] * 8 >= estimate.outcome.peaks.allocated; }

void find_wide_loss(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Named& setting = reading.names.loss;
  Job changed = reading.job;
  if (!changed.recipe) return;
  OuterLoss& recipe = *changed.recipe;
  const bool can_chunk = reading.framework == "torchtune";
  if (setting.name.empty() || !weighs(estimate, Part::logits) ||
      (can_chunk ? recipe.chunks > 0 : changed.loss.compiled))
    return;
  if (can_chunk) {
    recipe.chunks = 8;
  } else {
    changed.loss.compiled = true;
  }
  found.push_back({.code = "wide-loss",
                   .severity = Severity::warning,
                   .settings = {setting},
                   .message = text("The loss makes fp32 copies of all logits at once: {}.",
                                   format_bytes(estimate.peak[Part::logits])),
                   .fix = text("Set {} to {}: {}.", setting.name,
                               can_chunk ? "torchtune.modules.loss.CEWithChunkedOutputLoss"
                                         : "true, with the loss among what is compiled",
                               estimate.describe_change(changed))});
}

void find_waiting_gradients(const Estimate& estimate, std::vector<Finding>& found) {
  const Named& setting = estimate.reading.names.step_in_backward;
  Job changed = estimate.reading.job;
  if (setting.name.empty() || !weighs(estimate, Part::gradients) || changed.optimizer.steps_in_backward ||
      changed.accumulation > 1 || changed.clips) {
    return;
  }
  changed.optimizer.steps_in_backward = true;
  found.push_back({.code = "waiting-gradients",
                   .severity = Severity::warning,
                   .settings = {setting},
                   .message = text("{} of gradients wait for the optimizer, though nothing accumulates or clips them.",
                                   format_bytes(estimate.peak[Part::gradients])),
                   .fix = text("Set {} to True: {}.", setting.name, estimate.describe_change(changed))});
}

void find_recipe_levers(const Estimate& estimate, std::vector<Finding>& found) {
  if (estimate.gpu_verdict == Verdict::fits) return;
  find_wide_loss(estimate, found);
  find_waiting_gradients(estimate, found);
}

}  // namespace

const Rule recipe_levers_rule{
    .find = find_recipe_levers,
    .pages = {{.code = "wide-loss",
               .severities = "warning",
               .what = "The loss of torchtune or torchtitan makes fp32 copies of all logits at once.",
               .why =
                   "Cross entropy holds the log-probabilities and two gradients, each of rows x tokens x vocabulary.",
               .fix = "Use torchtune's chunked loss, or compile torchtitan's."},
              {.code = "waiting-gradients",
               .severities = "warning",
               .what = "All gradients wait for the optimizer, though nothing accumulates or clips them.",
               .why = "torchtune can update each weight as soon as its gradient is there, and free that.",
               .fix = "Set optimizer_in_bwd to True."}},
};

}  // namespace willfit
