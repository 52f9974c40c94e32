// An engine beside the trainer takes a share of the card, whatever the model and the rows.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "engines/vllm_options.h"
#include "estimate/findings.h"
#include "loops/turn_engine.h"

namespace willfit {
namespace {

std::string with_share(const Estimate& estimate, double share) {
  return estimate.describe_change(with_engine_share(estimate.reading.job, share));
}

std::string why_it_is_close(const Reading& reading, const EngineShare& engine) {
  const auto share = static_cast<int64_t>(engine.share * static_cast<double>(reading.gpu.capacity));
  const std::string sizes = text("{} takes {} and leaves {}", engine.engine, format_bytes(share),
                                 format_bytes(reading.gpu.capacity - reading.gpu.in_use - share));
  if (!engine.sleeps) return sizes + ". It never sleeps, so that must hold its graphs and all of training.";
  const std::string message =
      sizes +
      " at each wake, for its graphs and all that the trainer still holds. The share is the same for any model and "
      "length";
  if (reading.framework != "unsloth") return message + ".";
  return message +
         ", so a published run of a larger model says nothing about this one: its length was a limit that its rows "
         "never "
         "reached.";
}

void find_engine_share(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const auto& grpo = reading.job.grpo;
  const auto engine = engine_share_of(reading.job);
  const auto& figures = estimate.outcome.engine;
  if (!engine || !figures || estimate.gpu_verdict == Verdict::fits) return;
  if (std::ranges::count(reading.findings, "standby-never-sleeps", &Finding::code) > 0) return;
  const Named& setting = reading.names.utilization;
  const auto capacity = static_cast<double>(reading.gpu.capacity);
  const double now = engine->share;
  const double least = std::ceil((20 * static_cast<double>(figures->least_share) / capacity) + 0.2) / 20;
  Finding finding{.code = "engine-share", .severity = Severity::warning, .settings = {setting}};
  if (static_cast<double>(figures->least_share) > now * capacity) {
    finding.message =
        text("{}'s share of the card does not hold its weights and one sequence of {} tokens, which take {}.",
             engine->engine, with_commas(engine->tokens), format_bytes(figures->least_share));
    finding.fix = least < 1 ? text("Set {} to {}: {}.", setting.name, least, with_share(estimate, least))
                            : "Shorten the engine's length, or take a smaller model.";
    found.push_back(finding);
    return;
  }
  const double over = static_cast<double>(estimate.need.high - reading.gpu.capacity) / capacity;
  const double lower = std::floor((20 * (now - over)) - 0.5) / 20;
  const Phase phase = estimate.outcome.peaks.phase;
  const bool is_awake = !engine->sleeps || phase == Phase::wake || phase == Phase::rollout || phase == Phase::capture;
  if (!is_awake || lower < least) return;
  finding.message = why_it_is_close(reading, *engine);
  finding.fix = text("Set {} to {}{}: {}. Generation may queue for longer.", setting.name, lower,
                     grpo && grpo->engine_shares_weights && grpo->engine->sleep_mode
                         ? ", with UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE=1 (unsloth_zoo 2025.11.4 or later)"
                         : "",
                     with_share(estimate, lower));
  found.push_back(finding);
}

}  // namespace

const Rule engine_share_rule{
    .find = find_engine_share,
    .pages =
        {{.code = "engine-share",
          .severities = "warning",
          .what = "vLLM's share of the card is too small for the engine, or leaves too little for the trainer.",
          .why =
              "The engine fills its share with cache whatever the model is. Its CUDA graphs lie outside that share. So "
              "do the adapters, the optimizer's state and the last rollout when a sleeping engine wakes. A published "
              "run "
              "of a larger model with a longer limit proves nothing: its share was the same, and its rows were shorter "
              "than the limit.",
          .fix = "Change the share as the message says."}},
};

}  // namespace willfit
