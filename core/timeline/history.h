#pragma once

#include <vector>

#include "device/trace.h"

namespace willfit {

// One thing that happened on a card. Its index is into the Trace's allocations, or for `reserve` its reservations.
struct Happening {
  enum class Kind : uint8_t { release, reserve, allocate };
  Kind kind{};
  int32_t index = 0;
};

// A Trace in order of time, up to its last allocation. Before each come the releases, then the calls to the driver.
std::vector<Happening> history_of(const Trace& trace);

}  // namespace willfit
