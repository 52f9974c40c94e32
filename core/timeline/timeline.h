#pragma once

#include <vector>

#include "base/value.h"
#include "timeline/traced_card.h"

namespace willfit {

// A card's run in the form that the page draws. A moment is the index of an allocation. Nothing is sampled: layers
// repeat, so the two long lists compress to almost nothing.
struct Timeline {
  // label, place, capacity_bytes, in_use_bytes, context_bytes, peak_allocated_bytes, and
  //   groups: [name, shape, dtype, part], as in a Breakdown     blocks: [group, bytes]
  //   phases: [first moment, name]                              reserved: [first moment, bytes]
  //   fails_at: a moment or null                                first_step: its peaks, or null where nothing trains
  Value legend;
  std::vector<int32_t> events;  // a block is allocated, or with all bits flipped released
  std::vector<int32_t> layers;  // at each moment, the number for the first `*` in the group's name, or -1
};

Timeline make_timeline(const TracedCard& card);

}  // namespace willfit
