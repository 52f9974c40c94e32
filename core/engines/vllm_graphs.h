#pragma once

#include <cstdint>

#include "engines/vllm_options.h"
#include "models/architecture.h"

namespace willfit {

// As the engine's progress bars count them, added up.
int64_t count_graphs(const Vllm& options);

// What "Graph capturing finished" reports. Most of it is the driver's, so it follows logs and not tensors.
int64_t graph_bytes(const Vllm& options, const Architecture& model, Luck luck);

}  // namespace willfit
