#pragma once

#include "loops/job.h"

namespace willfit {

// The loss of DPO and its relatives: the policy's pass, the reference's with the first graph alive, and what is logged.
Tensor preference_loss(CausalLm& model, CausalLm* reference, const Job& job, const Preference& preference,
                       const Pass& pass);

// The reference's pass alone, as `precompute_ref_log_probs` runs it before training.
void precompute_reference(CausalLm& model, CausalLm* reference, const Job& job, const Preference& preference,
                          const Batch& batch);

}  // namespace willfit
