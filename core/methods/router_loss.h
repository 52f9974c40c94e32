#pragma once

#include <vector>

#include "models/pass.h"

namespace willfit {

// transformers' load_balancing_loss_func, over each layer's [tokens, experts] logits.
Tensor router_loss(const std::vector<Tensor>& logits, int64_t chosen, bool all_layers_at_once, const Batch& batch);

}  // namespace willfit
