#include "estimate/unified.h"

#include <algorithm>

#include "estimate/host_use.h"

namespace willfit {
namespace {

// Weights on their way to the card leave the host as they arrive, so loading is judged as the host's alone.
Need host_beside_card(const Job& job, HostPeaks tensors) {
  tensors.phases[static_cast<size_t>(Phase::load)] = 0;
  if (tensors.phase == Phase::load) tensors.bytes = 0;
  return find_host_need(job, tensors);
}

Need host_use_of(const Reading& reading, double doubt) {
  if (!reading.server) return host_beside_card(reading.job, run_squeezed(reading.job).host);
  Reading trial = reading;
  Trace trace;
  const Serving serving = reading.server->serve(trial, trace, doubt);
  return serving.host_need.value_or(find_host_need(trial.job, serving.outcome.host));
}

}  // namespace

Need cede_to_host(Reading& reading, double doubt) {
  if (reading.gpu.shared_ram == 0) return {};
  const Need host = host_use_of(reading, doubt);
  const int64_t beyond_card = reading.gpu.shared_ram - reading.gpu.capacity;
  const auto ceded = [&](int64_t bytes) {
    return std::max<int64_t>(bytes + reading.gpu.in_use_beside - beyond_card, 0);
  };
  const Need share{ceded(host.low), ceded(host.best), ceded(host.high)};
  reading.gpu.cede_to_host(share.best);
  for (Gpu& card : reading.cards) card.cede_to_host(share.best);
  return share;
}

Value unified_answer(const Estimate& estimate) {
  const Gpu& gpu = estimate.reading.gpu;
  if (gpu.shared_ram == 0) return {};
  return Value::Map{{"capacity_bytes", gpu.shared_ram},
                    {"gpu_limit_bytes", gpu.has_metal ? Value(gpu.capacity) : Value()},
                    {"host_share_bytes", gpu.host_share}};
}

}  // namespace willfit
