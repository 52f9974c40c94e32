#pragma once

#include <cstdint>
#include <string_view>

#include "hardware/verdict.h"
#include "loops/train.h"

namespace willfit {

std::string_view name_of(Verdict verdict);

// The job on the given card.
Outcome run_on(const Job& job, const Gpu& gpu, Trace* trace = nullptr);

struct Sizing {
  Outcome on_card;
  Need need;
};

// Runs the job on its card, which is the run that is traced, and on cards of other sizes, four at a time.
// `doubt` is that of its evidence.
Sizing find_need(const Job& job, const Gpu& gpu, double doubt, Trace* trace = nullptr);

// The job on a card that grows only when the allocator has given back all that it can.
Outcome run_squeezed(const Job& job);
// The need as far as that one run shows it, which is at the low end.
Need sketch_need(const Job& job, const Gpu& gpu, const Outcome& squeezed, double doubt);
// Both in one.
Need find_need_quickly(const Job& job, const Gpu& gpu, double doubt);

// A node's RAM: the simulated tensors, the processes themselves, and the data loaders.
Need find_host_need(const Job& job, const HostPeaks& tensors);

// The longest row at which the verdict is `fits`, to a few percent, for a job that does not fit as it is. 0 if there is
// none.
int64_t longest_row_that_fits(const Job& job, const Gpu& gpu, double doubt);

}  // namespace willfit
