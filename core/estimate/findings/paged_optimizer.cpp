// bitsandbytes' paged state lives in unified memory, outside PyTorch's allocator.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_paged_optimizer(const Estimate& estimate, std::vector<Finding>& found) {
  const int64_t paged = estimate.outcome.peaks.paged;
  if (paged == 0) return;
  const bool spills =
      estimate.outcome.device_peak + paged > estimate.reading.gpu.capacity - estimate.reading.gpu.in_use;
  found.push_back(
      {.code = "paged-optimizer",
       .severity = spills ? Severity::warning : Severity::note,
       .settings = {estimate.reading.names.optimizer},
       .message = text("{} of optimizer state is paged. It is not part of what the job needs, because it moves to host "
                       "RAM when the card is full{}.",
                       format_bytes(paged), spills ? ", as it will here at every step" : ""),
       .fix = spills ? "Expect slower steps, and keep that much host RAM free." : "Nothing needs to change."});
}

}  // namespace

const Rule paged_optimizer_rule{
    .find = find_paged_optimizer,
    .pages = {{.code = "paged-optimizer",
               .severities = "warning, note",
               .what = "Paged optimizer state is not counted as needed.",
               .why = "It lies in unified memory, and moves to host RAM when the card is full.",
               .fix = "Expect slower steps if it does."}},
};

}  // namespace willfit
