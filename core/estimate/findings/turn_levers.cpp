// The two things that fill a card on which roles take turns: one role's micro batch, and what the others leave on it.
#include <algorithm>

#include "base/text.h"
#include "estimate/findings.h"
#include "estimate/turns.h"
#include "loops/worker.h"

namespace willfit {
namespace {

void find_large_micro_batch(const Estimate& estimate, const Role& role, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  const int64_t logits = estimate.peak[Part::logits];
  const int64_t passing = logits + estimate.peak[Part::activations];
  const bool scores = estimate.outcome.peaks.phase == Phase::score;
  const Reading::RoleNames& names = estimate.reading.role_names[static_cast<size_t>(role.kind)];
  const Named& setting = scores ? names.scoring : names.training;
  const auto given = scores ? role.scoring : role.training;
  Job changed = job;
  if (!given || !changed.turns || setting.name.empty() || passing * 5 < estimate.outcome.peaks.allocated) return;
  const MicroBatch half = halved(job, role, *given);
  if (half.rows == given->rows && half.token_budget == given->token_budget) return;
  Role& same = *std::ranges::find(changed.turns->roles, role.kind, &Role::kind);
  (scores ? same.scoring : same.training) = half;
  const bool is_budget = half.token_budget > 0;
  found.push_back(
      {.code = "large-micro-batch",
       .severity = Severity::warning,
       .settings = {setting},
       .message = text("As the {} {}, its micro batches take {}{}.{}", name_of(role.kind), scores ? "scores" : "trains",
                       format_bytes(passing), logits > 0 ? text(", of which {} are logits", format_bytes(logits)) : "",
                       is_budget ? " Short rows do not help, since more of them fill the budget." : ""),
       .fix = text("Set {} to {}: {}. The update stays the same.", setting.name,
                   is_budget ? half.token_budget : half.rows, estimate.describe_change(changed))});
}

void find_idle_state(const Estimate& estimate, const Role* at_peak, std::vector<Finding>& found) {
  Job changed = estimate.reading.job;
  if (!changed.turns) return;
  const bool scores = estimate.outcome.peaks.phase == Phase::score;
  Finding finding{.code = "idle-state", .severity = Severity::warning};
  std::vector<std::string> keys;
  const auto turn_on = [&](bool& parks, const Named& setting) {
    if (setting.name.empty() || std::exchange(parks, true) || std::ranges::count(keys, setting.name) > 0) return;
    finding.settings.push_back(setting);
    keys.push_back(setting.name);
  };
  for (Role& role : changed.turns->roles) {
    const Reading::RoleNames& names = estimate.reading.role_names[static_cast<size_t>(role.kind)];
    const bool is_idle = !at_peak || at_peak->kind != role.kind;
    if (is_idle || scores) turn_on(role.parks_optimizer, names.parks_optimizer);
    if (is_idle) turn_on(role.parks_weights, names.parks_weights);
  }
  if (keys.empty()) return;
  finding.message = text("In {} turn, state that is not in use stays on the card.",
                         at_peak ? text("the {}'s", name_of(at_peak->kind)) : "the engine's");
  finding.fix =
      text("Turn on {}: {}. That state then waits in host RAM.", join(keys, ", "), estimate.describe_change(changed));
  found.push_back(finding);
}

void find_turn_levers(const Estimate& estimate, std::vector<Finding>& found) {
  if (estimate.gpu_verdict == Verdict::fits) return;
  const Role* role = role_at_peak(estimate);
  if (role) find_large_micro_batch(estimate, *role, found);
  find_idle_state(estimate, role, found);
}

}  // namespace

const Rule turn_levers_rule{
    .find = find_turn_levers,
    .pages = {{.code = "idle-state",
               .severities = "warning",
               .what = "A role's weights or optimizer state stay on the card during another's turn.",
               .why =
                   "An engine wakes to the same share whatever else is there. The optimizer's state appears with the "
                   "first update, so such a job often fails at its second rollout.",
               .fix = "Offload them between turns."},
              {.code = "large-micro-batch",
               .severities = "warning",
               .what = "The logits and activations of one role's micro batch fill the card.",
               .why =
                   "Logits are made for prompts and completions alike, and backward holds up to four copies of them. A "
                   "token budget is reached however short the rows are.",
               .fix = "Lower that role's budget or its rows. In verl, use_fused_kernels makes no whole logits."}},
};

}  // namespace willfit
