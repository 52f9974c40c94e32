#pragma once

#include <deque>
#include <vector>

#include "device/host.h"
#include "parallel/parallelism.h"
#include "tensor/runtime.h"

namespace willfit {

// One rank: its cards, its share of the host, and the Python process that uses them.
class Process {
 public:
  // `device` is the card that is reported on. `trace` may be null.
  Process(Device& device, const CudaSetup& setup, const Parallelism& parallelism, Trace* trace);

  Context& card(size_t index) { return cards_[index]; }
  Context& watched() { return cards_[watched_]; }
  // The highest use of each card.
  std::vector<int64_t> card_peaks() const;
  void enter(Phase phase);
  // Adds a Trace::Mark.
  void mark(const char* name);

  const int64_t ranks;
  Host host;

 private:
  Context& open_cards(Device& device, const CudaSetup& setup, const DeviceMap* map, Trace* trace);

  size_t watched_;
  std::deque<Device> other_devices_;
  std::deque<Context> cards_;

 public:
  Runtime runtime;  // last, since its tensors lie in all of the above
};

}  // namespace willfit
