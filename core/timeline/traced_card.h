#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/snapshot.h"
#include "frameworks/reading.h"

namespace willfit {

// The whole run on one card, which stands for all that are like it.
struct TracedCard {
  std::string label;             // such as "Stages 1 to 6"
  std::optional<int64_t> place;  // its first pipeline stage, or the card's own number
  int64_t capacity = 0;          // 0 where it is not known
  int64_t in_use = 0;
  int64_t context_bytes = 0;
  bool expandable_segments = false;
  Trace trace;
};

// One for each distinct pipeline stage, or for each card of a device map. Otherwise the one that `check` judges.
std::vector<TracedCard> trace_cards(const Reading& reading);

// One for each GPU that a snapshot shows in use. Its capacity is what the allocator could have had, where it failed.
std::vector<TracedCard> recorded_cards(const std::vector<Snapshot>& snapshots);

}  // namespace willfit
