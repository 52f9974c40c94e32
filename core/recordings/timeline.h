#pragma once

#include <cstdint>
#include <vector>

#include "base/value.h"
#include "recordings/processes.h"

namespace willfit::recordings {

struct Moment {
  double seconds = 0;
  HostUse host;
  int64_t shm = 0;
  int64_t gpu_total = 0;  // these three are of the fullest card
  int64_t gpu_reserved = 0;
  int64_t gpu_allocated = 0;
};

// A run in a few hundred points, for a chart. Where points are joined, the highest figures stay.
class Timeline {
 public:
  void add(const Moment& moment);
  Value to_value() const;

 private:
  std::vector<Moment> moments_;
  double step_seconds_ = 0;
};

}  // namespace willfit::recordings
