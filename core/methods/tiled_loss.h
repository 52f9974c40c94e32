#pragma once

#include "tensor/tensor.h"

namespace willfit {

// TRL's kernels/chunked_logprob.py: the loss from [rows, tokens, hidden] and the head's weight, without whole logits.
// One tile buffer serves the whole pass, and gradients add up in fp32. Only the `predicted` tokens take part.
Tensor tiled_loss(const Tensor& hidden, const Tensor& weight, int64_t predicted);

}  // namespace willfit
