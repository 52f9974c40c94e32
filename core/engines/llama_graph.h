#pragma once

#include "engines/ggml_run.h"

namespace willfit {

// The worst graph, which llama.cpp reserves its compute buffers for: a whole micro batch against a full cache.
GgmlGraph build_llama_graph(const GgmlModel& model, const GgmlRun& run, const Placement& placement);

}  // namespace willfit
