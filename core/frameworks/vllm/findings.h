#pragma once

#include <vector>

#include "frameworks/vllm/trial.h"

namespace willfit {

// Why a job does not fit, or which requests would stop one that does. Each fix that is named has been simulated.
// `longest` is the longest context that fits, or 0.
std::vector<Finding> explain_vllm(const VllmTrial& trial, const VllmJob& job, const VllmRun& run, Verdict verdict,
                                  int64_t longest);

}  // namespace willfit
