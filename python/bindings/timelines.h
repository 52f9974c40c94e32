#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "timeline/traced_card.h"

namespace willfit {

// Each card's legend, with `events` and `layers` as the bytes of 32-bit integers.
nanobind::object timelines_to_python(const std::vector<TracedCard>& cards);

// What torch.cuda.memory._dump_snapshot would pickle, with a device for each card.
nanobind::object snapshot_to_python(const std::vector<TracedCard>& cards);

}  // namespace willfit
