// A node's RAM and /dev/shm over the run: the simulated tensors, the processes themselves, and the data loaders.
#pragma once

#include <string_view>
#include <vector>

#include "device/host.h"
#include "hardware/verdict.h"
#include "host/loader_memory.h"
#include "loops/job.h"

namespace willfit {

// The highest point of one phase.
struct HostMoment {
  std::string_view phase;  // a Phase's name, or "data" while indices are built and workers start
  int64_t tensors = 0;
  int64_t processes = 0;
  LoaderMemory loaders;

  int64_t total() const { return tensors + processes + loaders.total(); }
};

// In the order of the run.
std::vector<HostMoment> host_moments(const Job& job, const HostPeaks& tensors, Guess guess);
HostMoment host_peak(const Job& job, const HostPeaks& tensors, Guess guess = Guess::best);

Need find_shm_need(const Job& job);

}  // namespace willfit
