#include "estimate/estimate.h"

#include "base/error.h"
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void require_adapters(const Reading& reading, const ModelSummary& model) {
  if (!reading.job.lora || model.lora.linears + model.lora.fused_experts > 0) return;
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

}  // namespace

std::string Estimate::describe_change(const Job& changed) const {
  const Need then = find_need(changed, reading.gpu, run_on(changed, reading.gpu), doubt_of(basis));
  constexpr std::array endings{"and fits", "which is tight", "which is still too much"};
  return text("the job then needs about {}, {}", format_bytes(then.best),
              endings[static_cast<size_t>(then.on(reading.gpu))]);
}

Estimate check(const Request& request, Sources& sources) {
  Estimate estimate{.reading = read_job(request, sources)};
  watch_fullest_card(estimate.reading);
  const Job& job = estimate.reading.job;
  const Gpu& gpu = estimate.reading.gpu;

  Trace trace;
  estimate.outcome = run_on(job, gpu, &trace);
  require_adapters(estimate.reading, estimate.outcome.model);
  estimate.peak = break_down(trace, estimate.outcome.peaks.trace_index);
  estimate.basis = weakest_basis(estimate.reading);
  const double doubt = doubt_of(estimate.basis);
  estimate.need = find_need(job, gpu, estimate.outcome, doubt);
  estimate.host_need = find_host_need(job, estimate.outcome.host.bytes);
  estimate.gpu_verdict = estimate.need.on(gpu);
  if (estimate.reading.host_ram > 0) estimate.host_verdict = estimate.host_need.on(estimate.reading.host_ram);
  if (estimate.verdict() != Verdict::fits) {
    estimate.fits_up_to_tokens = estimate.host_verdict == Verdict::fits ? longest_row_that_fits(job, gpu, doubt) : 0;
  }
  if (job.architecture.experts.count > 0) {
    estimate.reading.assumptions.emplace_back("Tokens are spread evenly over the experts.");
  }

  estimate.findings = find_all(estimate);
  if (request.tries_ideas && estimate.gpu_verdict == Verdict::oom)
    estimate.ideas = try_ideas(estimate, request, sources);
  // No one has bounded what such a release takes.
  if (std::ranges::count(estimate.findings, "known-memory-fault", &Finding::code) > 0) {
    estimate.gpu_verdict = std::max(estimate.gpu_verdict, Verdict::tight);
  }
  return estimate;
}

}  // namespace willfit
