#include "parallel/process.h"

namespace willfit {

Process::Process(Device& device, const CudaSetup& setup, const Parallelism& parallelism, Trace* trace)
    : ranks(parallelism.ranks),
      host(parallelism.ranks_on_node),
      watched_(parallelism.as<DeviceMap>() ? parallelism.as<DeviceMap>()->watched : 0),
      runtime(open_cards(device, setup, parallelism.as<DeviceMap>(), trace)) {}

Context& Process::open_cards(Device& device, const CudaSetup& setup, const DeviceMap* map, Trace* trace) {
  for (size_t i = 0; i < (map ? map->free_bytes.size() : 1); ++i) {
    if (!map || i == watched_) {
      cards_.emplace_back(device, setup, trace);
    } else {
      cards_.emplace_back(other_devices_.emplace_back(map->free_bytes[i]), setup, nullptr);
    }
  }
  return cards_.front();
}

std::vector<int64_t> Process::card_peaks() const {
  std::vector<int64_t> peaks;
  peaks.reserve(cards_.size());
  for (const Context& context : cards_) peaks.push_back(context.peaks().allocated + context.setup().context_bytes);
  return peaks;
}

void Process::enter(Phase phase) {
  host.enter(phase);
  for (Context& context : cards_) context.enter(phase);
}

void Process::mark(const char* name) {
  if (Trace* trace = watched().trace()) trace->mark(name, watched().requested());
}

}  // namespace willfit
