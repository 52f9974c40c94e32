#pragma once

#include <cstdint>

#include "hardware/hardware.h"

namespace willfit {

enum class Verdict : uint8_t { fits, tight, oom };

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

}  // namespace willfit
