#pragma once

#include <cstdint>
#include <vector>

#include "engines/ggml_graph.h"

namespace willfit {

struct ComputeBuffer {
  int64_t bytes = 0;
  int64_t scratch = 0;
};

// One for each card, and then the host's.
std::vector<ComputeBuffer> reserve_buffers(GgmlGraph graph, const GgmlSchedule& schedule);

}  // namespace willfit
