#include "estimate/estimate.h"

#include "base/error.h"
#include "base/text.h"
#include "estimate/findings.h"
#include "estimate/host_use.h"
#include "estimate/turns.h"
#include "estimate/unified.h"
#include "estimate/wording.h"

namespace willfit {
namespace {

void require_adapters(const Reading& reading, const ModelSummary& model) {
  if (!reading.job.lora || reading.job.megatron || model.lora.linears + model.lora.fused_experts > 0) return;
  throw BadInput(
      text("no linear layer of this {} model is named {}. Separate names by spaces or as a list, or write all-linear",
           reading.job.architecture.type,
           join(reading.job.lora->targets.empty() ? reading.job.lora->target_parameters : reading.job.lora->targets,
                " or ")),
      reading.names.lora_targets.where);
}

// Under a device map the cards differ, and the answer is about the one with the least room.
void watch_fullest_card(Reading& reading) {
  auto* map = std::get_if<DeviceMap>(&reading.job.parallelism.kind);
  if (!map) return;
  const std::vector<int64_t> peaks = run_on(reading.job, reading.gpu).card_peaks;
  const auto room = [&](size_t card) {
    return reading.cards[card].capacity - reading.cards[card].in_use - peaks[card];
  };
  for (size_t card = 1; card < peaks.size(); ++card) {
    if (room(card) < room(map->watched)) map->watched = card;
  }
  reading.gpu = reading.cards[map->watched];
  reading.job.cuda.context_bytes = from_gib(reading.gpu.context.usual);
}

void judge(Estimate& estimate, const Trace& trace, const Need& host_share) {
  estimate.need.low -= host_share.best - host_share.low;
  estimate.need.high += host_share.high - host_share.best;
  if (!trace.allocations().empty()) estimate.peak = break_down(trace, estimate.outcome.peaks.trace_index);
  estimate.gpu_verdict = estimate.need.on(estimate.reading.gpu);
  if (estimate.reading.host_ram > 0) estimate.host_verdict = estimate.host_need.on(estimate.reading.host_ram);
  estimate.shm_need = find_shm_need(estimate.reading.job);
  if (estimate.reading.shm > 0) estimate.shm_verdict = estimate.shm_need.on(estimate.reading.shm);
}

void check_server(Estimate& estimate, double doubt) {
  Reading& reading = estimate.reading;
  const Need host_share = cede_to_host(estimate.reading, doubt);
  Trace trace;
  const Serving serving = reading.server->serve(reading, trace, doubt);
  estimate.outcome = serving.outcome;
  estimate.need = serving.need;
  const auto weights_margin =
      static_cast<int64_t>(reading.job.architecture.doubt_in_weights * static_cast<double>(serving.outcome.resident));
  estimate.need.low -= weights_margin;
  estimate.need.high += weights_margin;
  estimate.host_need = serving.host_need.value_or(find_host_need(reading.job, serving.outcome.host));
  judge(estimate, trace, host_share);
  if (estimate.verdict() != Verdict::fits) estimate.fits_up_to_tokens = serving.fits_up_to_tokens;
  estimate.card_index = serving.card_index;
  estimate.summary = serving.summary;
  estimate.part_notes = serving.part_notes;
  estimate.need_parts = serving.need_parts;
  estimate.outlook = serving.outlook;
  reading.findings.insert(reading.findings.begin(), serving.findings.begin(), serving.findings.end());
}

void check_job(Estimate& estimate, double doubt, Depth depth) {
  const Need host_share = cede_to_host(estimate.reading, doubt);
  watch_fullest_card(estimate.reading);
  watch_fullest_roles(estimate.reading);
  estimate.stages = watch_fullest_stage(estimate.reading.job, estimate.reading.gpu);
  const Job& job = estimate.reading.job;
  const Gpu& gpu = estimate.reading.gpu;
  // Their table would part state from activations, which an engine's share is neither.
  if (job.turns && !std::exchange(estimate.stages, {}).empty()) {
    estimate.reading.assumptions.push_back(text("The answer is for the fullest pipeline stage, {}.", job.stage));
  }
  Trace trace;
  const bool is_sketch = depth == Depth::sketch;
  if (is_sketch) {
    estimate.outcome = run_squeezed(job);
    estimate.need = sketch_need(job, gpu, estimate.outcome, doubt);
  } else {
    Sizing sizing = find_need(job, gpu, doubt, &trace);
    estimate.outcome = std::move(sizing.on_card);
    estimate.need = sizing.need;
  }
  require_adapters(estimate.reading, estimate.outcome.model);
  estimate.host_need = find_host_need(job, estimate.outcome.host);
  judge(estimate, trace, host_share);
  if (is_sketch) return;
  if (estimate.verdict() != Verdict::fits && depth == Depth::full) {
    const bool node_fits = estimate.host_verdict == Verdict::fits && estimate.shm_verdict == Verdict::fits;
    Gpu at_worst = gpu;
    at_worst.in_use += host_share.high - host_share.best;
    estimate.fits_up_to_tokens = node_fits ? longest_row_that_fits(job, at_worst, doubt) : 0;
  }
  if (megatron::depends_on_routing(job)) {
    estimate.reading.assumptions.push_back(
        text("Tokens are spread evenly over the experts. The range allows a rank {} times its share; early in training "
             "it can get more.",
             megatron::busy_load));
  } else if (job.architecture.experts.count > 0 && !job.megatron && job.code.experts == ModelCode::Experts::looped) {
    estimate.reading.assumptions.emplace_back(
        "Where experts run in a loop, tokens are spread evenly. The range allows one expert to get every token.");
  }
  if (const auto* map = job.parallelism.as<DeviceMap>()) estimate.card_index = static_cast<int64_t>(map->watched);
  estimate.summary = describe_job(estimate.reading);
  for (size_t i = 0; i < part_names.size(); ++i) estimate.part_notes[i] = describe_part(estimate, static_cast<Part>(i));
}

}  // namespace

std::string Estimate::describe_change(const Job& changed) const {
  const Need then = find_need(changed, reading.gpu, doubt_of(basis)).need;
  constexpr std::array endings{"and fits", "which is tight", "which is still too much"};
  return text("the job then needs about {}, {}", format_bytes(then.best),
              endings[static_cast<size_t>(then.on(reading.gpu))]);
}

Estimate check(const Request& request, Sources& sources) {
  return estimate_of(read_job(request, sources), Depth::full);
}

Estimate estimate_of(Reading reading, Depth depth) {
  Estimate estimate{.reading = std::move(reading)};
  estimate.basis = weakest_basis(estimate.reading);
  const double doubt = doubt_of(estimate.basis);
  if (estimate.reading.server) {
    check_server(estimate, doubt);
  } else {
    check_job(estimate, doubt, depth);
  }
  if (depth == Depth::sketch || (depth == Depth::verdict && estimate.verdict() != Verdict::fits)) return estimate;

  estimate.findings = find_all(estimate);
  // No one has bounded what such a release takes.
  if (std::ranges::count(estimate.findings, "known-memory-fault", &Finding::code) > 0) {
    estimate.gpu_verdict = std::max(estimate.gpu_verdict, Verdict::tight);
  }
  return estimate;
}

}  // namespace willfit
