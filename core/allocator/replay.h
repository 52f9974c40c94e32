#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "allocator/options.h"

namespace willfit {

// An entry of `device_traces` in a PyTorch memory snapshot.
struct RecordedEvent {
  std::string action;
  int64_t address = 0;
  int64_t size = 0;
  int stream = 0;  // numbered from 0
};

struct Replay {
  int64_t peak_requested = 0;  // not rounded
  int64_t peak_allocated = 0;
  int64_t peak_reserved = 0;
  int64_t misplaced = 0;               // allocations that did not get their recorded address
  std::vector<int64_t> driver_calls;   // bytes taken, or negative for bytes given back
  std::vector<int64_t> failed_events;  // indexes of the requests that were refused
};

// Feeds a history that starts with nothing reserved to the allocator. New segments get their recorded addresses.
Replay replay(const std::vector<RecordedEvent>& events, const AllocatorOptions& options, int64_t capacity);

}  // namespace willfit
