#pragma once

#include "tensor/tensor.h"

namespace willfit {

class Op;

// For a loss that makes its gradients in forward. Backward only scales them. `for_weight` may be undefined.
Tensor gradient_for(Op& op, const Tensor& tensor);
Tensor with_saved_gradients(Op& op, const Tensor& for_rows, const Tensor& for_weight);

// Losses from [tokens, hidden] and the head's weight, which never hold whole logits.

// Liger's ops/fused_linear_cross_entropy.py.
Tensor fused_linear_loss(const Tensor& rows, const Tensor& weight);
// Cut Cross Entropy's cce.py and cce_backward.py.
Tensor cut_loss(const Tensor& rows, const Tensor& weight);
// Liger's chunked_loss/fused_linear_preference.py, over [rows, tokens, hidden]. It takes one pair at a time.
Tensor fused_preference_loss(const Tensor& hidden, const Tensor& weight);

}  // namespace willfit
