// The two settings that most often keep a Megatron job from fitting, and that leave its training as it is.
#include "base/text.h"
#include "estimate/findings.h"
#include "megatron/options.h"

namespace willfit {
namespace {

std::string outcome_with(const Estimate& estimate, const megatron::Options& options) {
  Job changed = estimate.reading.job;
  changed.megatron = std::make_shared<megatron::Options>(options);
  watch_fullest_stage(changed, estimate.reading.gpu);
  return estimate.describe_change(changed);
}

void find_unsharded_optimizer(const Estimate& estimate, std::vector<Finding>& found) {
  megatron::Options options = *estimate.reading.job.megatron;
  const int64_t replicas = options.degrees.data * options.degrees.context;
  if (estimate.gpu_verdict == Verdict::fits || options.update.kind != megatron::Update::Kind::whole || replicas == 1) {
    return;
  }
  options.update.kind = megatron::Update::Kind::distributed;
  const Named& setting = estimate.reading.names.sharding;
  found.push_back(
      {.code = "unsharded-optimizer",
       .severity = Severity::warning,
       .settings = {setting},
       .message = text("Each of {} ranks holds the same {} of optimizer state.", with_commas(replicas),
                       format_bytes(estimate.peak[Part::optimizer])),
       .fix = text("Turn on the distributed optimizer ({}): {}.", setting.name, outcome_with(estimate, options))});
}

void find_recomputation_off(const Estimate& estimate, std::vector<Finding>& found) {
  using megatron::Recompute;
  megatron::Options options = *estimate.reading.job.megatron;
  const int64_t kept = estimate.peak[Part::activations] + estimate.peak[Part::attention];
  const bool matters = estimate.gpu_verdict != Verdict::fits && kept * 10 >= estimate.outcome.peaks.allocated;
  if (!matters || options.recompute.layers == Recompute::Layers::uniform) return;
  options.recompute = {.layers = Recompute::Layers::uniform, .count = 1};
  const Named& setting = estimate.reading.names.checkpointing;
  found.push_back({.code = "recomputation-off",
                   .severity = Severity::warning,
                   .settings = {setting},
                   .message = text("Layers keep {} of activations until backward.{}", format_bytes(kept),
                                   options.degrees.pipeline > 1
                                       ? " More stages do not lower that, since each then holds more micro batches."
                                       : ""),
                   .fix = text("Set {} to full, with the method uniform over 1 layer: {}. Training stays the same, and "
                               "runs each forward pass twice.",
                               setting.name, outcome_with(estimate, options))});
}

void find_megatron_levers(const Estimate& estimate, std::vector<Finding>& found) {
  find_unsharded_optimizer(estimate, found);
  find_recomputation_off(estimate, found);
}

}  // namespace

const Rule megatron_levers_rule{
    .find = find_megatron_levers,
    .pages =
        {{.code = "recomputation-off",
          .severities = "warning",
          .what = "The layers of a Megatron job keep their activations until backward.",
          .why =
              "The first pipeline stage holds as many micro batches as there are stages, so it keeps a whole model's "
              "worth however many there are. Selective recomputation saves little under fused attention.",
          .fix = "Recompute in full, or split the tokens with sequence or context parallelism."},
         {.code = "unsharded-optimizer",
          .severities = "warning",
          .what = "Every data rank of a Megatron job holds the whole optimizer state.",
          .why =
              "The master weights and Adam's moments take 12 bytes a parameter. The distributed optimizer splits them "
              "over the data and context ranks, with the same result.",
          .fix = "Turn the distributed optimizer on."}},
};

}  // namespace willfit
