// Which layers go to which card.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "engines/ggml_run.h"

namespace willfit {

// The largest count from `least` to `most` that fits, for a test that fails from some count on. `least` is not tested.
int64_t largest_that_fits(int64_t least, int64_t most, const std::function<bool(int64_t)>& fits);

// The last `offloaded` layers, dealt out by the cards' shares, as load_tensors does it.
Placement place_layers(const GgmlModel& model, const GgmlCode& code, int64_t offloaded,
                       const std::vector<double>& shares);

// Leaves the experts of the layers from `first` up to `end` on the host.
void keep_experts_on_host(const GgmlModel& model, int64_t first, int64_t end, Placement& placement);

// `budgets` is what the buffers may take on each card.
bool is_within(const GgmlLoad& load, const std::vector<int64_t>& budgets);

// The run's context, or a shorter one down to `least` if the cards together are too small. As common/fit.cpp.
int64_t fit_context(const GgmlModel& model, GgmlRun run, const Placement& placement,
                    const std::vector<int64_t>& budgets, int64_t least);

// Fills the cards from the last layer down. With `parts_experts`, experts are the first to stay on the host.
Placement fit_layers(const GgmlModel& model, const GgmlRun& run, const std::vector<int64_t>& budgets,
                     bool parts_experts);

}  // namespace willfit
