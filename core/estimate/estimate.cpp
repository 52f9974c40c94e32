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
           reading.job.architecture.type, join(reading.job.lora->targets, " or ")),
      reading.names.lora_targets.where);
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
  const Job& job = estimate.reading.job;
  const Gpu& gpu = estimate.reading.gpu;

  Trace trace;
  estimate.outcome = run_on(job, gpu, &trace);
  require_adapters(estimate.reading, estimate.outcome.model);
  estimate.peak = break_down(trace, estimate.outcome.peaks.trace_index);
  estimate.basis = weakest_basis(estimate.reading);
  estimate.need = find_need(job, gpu, estimate.outcome, doubt_of(estimate.basis));
  estimate.verdict = estimate.need.on(gpu);
  if (estimate.verdict != Verdict::fits) {
    estimate.fits_up_to_tokens = longest_row_that_fits(job, gpu, doubt_of(estimate.basis));
  }
  if (job.architecture.experts.count > 0) {
    estimate.reading.assumptions.emplace_back("Tokens are spread evenly over the experts.");
  }
  estimate.findings = find_all(estimate);
  return estimate;
}

}  // namespace willfit
