#pragma once

#include "megatron/options.h"
#include "tensor/tensor.h"

namespace willfit::megatron {

// From this rank's share of the logits to the number that backward starts from, or else to the logits themselves.
Tensor score_logits(Tensor logits, const Options& options);

}  // namespace willfit::megatron
