#pragma once

#include <cstdint>
#include <string_view>

#include "hardware/verdict.h"
#include "loops/train.h"

namespace willfit {

std::string_view name_of(Verdict verdict);

// The job on the given card.
Outcome run_on(const Job& job, const Gpu& gpu, Trace* trace = nullptr);

// Runs the job on cards of several sizes, three at a time.
// `on_card` is what `run_on` gave, and `doubt` is that of its evidence.
Need find_need(const Job& job, const Gpu& gpu, const Outcome& on_card, double doubt);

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
