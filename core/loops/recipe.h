// The loss of torchtune's recipes and of torchtitan, which take logits from the model and work on them outside it.
#pragma once

#include "loops/forward.h"

namespace willfit {

// Stands where a model's own loss would, and hands the logits back in the pass.
Slot make_chunked_head(const CausalLm& model, const OuterLoss& recipe, const TensorSplit& split);

// `second` is the reference of DPO or the teacher, if that is a model of its own. The logits are those that the
// recipe's loop still names during backward.
Outputs recipe_loss(CausalLm& model, CausalLm* second, const Job& job, const OuterLoss& recipe, const Batch& batch,
                    bool training);

}  // namespace willfit
