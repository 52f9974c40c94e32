// Losses that weigh each token, and so are made outside the model, from its logits.
#pragma once

#include "methods/losses.h"

namespace willfit {

// `reference` has the logits of a second model, where the loss is anchored to one.
Tensor weighted_loss(Loss::Weighting kind, const Tensor& logits, const Tensor& reference);

}  // namespace willfit
