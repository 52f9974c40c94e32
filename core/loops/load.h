#pragma once

#include "loops/job.h"

namespace willfit {

// Applies the job's methods to a newly built model and puts it on the card, in the order that the frameworks do.
LoraCoverage load(CausalLm& model, const Job& job, Runtime& runtime);

}  // namespace willfit
