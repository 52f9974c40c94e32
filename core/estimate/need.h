#pragma once

#include <cstdint>
#include <string_view>

#include "hardware/hardware.h"
#include "loops/train.h"

namespace willfit {

enum class Verdict : uint8_t { fits, tight, oom };
std::string_view name_of(Verdict verdict);

// The least capacity at which a job runs, with what other programs hold on the card.
struct Need {
  int64_t low = 0;
  int64_t best = 0;
  int64_t high = 0;

  Verdict on(int64_t capacity) const {
    if (high <= capacity) return Verdict::fits;
    return low > capacity ? Verdict::oom : Verdict::tight;
  }
  Verdict on(const Gpu& gpu) const { return on(gpu.capacity); }
};

// The job on the given card.
Outcome run_on(const Job& job, const Gpu& gpu, Trace* trace = nullptr);

// Runs the job on cards of several sizes. `on_card` is what `run_on` gave, and `doubt` is that of its evidence.
Need find_need(const Job& job, const Gpu& gpu, const Outcome& on_card, double doubt);

// One run's worth of that: its estimate is at the low end.
Need find_need_quickly(const Job& job, const Gpu& gpu, double doubt);

// A node's RAM: the simulated tensors, and the processes themselves.
Need find_host_need(const Job& job, int64_t tensor_bytes);

// The longest row at which the verdict is `fits`, to a few percent, for a job that does not fit as it is. 0 if there is
// none.
int64_t longest_row_that_fits(const Job& job, const Gpu& gpu, double doubt);

}  // namespace willfit
