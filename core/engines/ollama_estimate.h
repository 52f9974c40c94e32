// Before Ollama measured a model, it reckoned with formulas. These are those of fs/ggml/ggml.go and llm/memory.go.
#pragma once

#include <cstdint>
#include <vector>

#include "engines/ggml_run.h"

namespace willfit {

// `budgets` is each card's free memory, less what Ollama holds back.
Placement place_by_formula(const GgmlModel& model, const GgmlRun& run, const std::vector<int64_t>& budgets);

// The file and a 16-bit cache, by which later releases choose the cards and the batch (PredictServerVRAM).
int64_t rough_size(const GgmlModel& model, int64_t context);

}  // namespace willfit
