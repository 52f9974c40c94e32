#pragma once

#include "loops/job.h"

namespace willfit {

// transformers' `generate` on these prompts. Decoding is folded into its first, middle and last steps.
// `process` is told of the phases, and may be null.
void generate(CausalLm& model, const Job& job, const Generation& generation, const Pass& prompts, Process* process,
              bool folds);

}  // namespace willfit
