#pragma once

#include "loops/job.h"

namespace willfit {

// `Trainer.evaluate`. With `folds`, only the first batch and the last few run.
void evaluate(CausalLm& model, CausalLm* reference, const Job& job, const Evaluation& evaluation, Runtime& runtime,
              bool folds);

}  // namespace willfit
