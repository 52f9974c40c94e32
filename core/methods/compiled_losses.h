// Losses that run under torch.compile and make their gradients in forward. Inductor fuses the casts and the softmax,
// so a chunk holds its logits and their gradient in 16 bits. That was read from source, and not traced.
#pragma once

#include "tensor/tensor.h"

namespace willfit {

// Unsloth's fused cross-entropy over [tokens, hidden]. Its chunks follow from what is free on the card.
Tensor adaptive_loss(const Tensor& rows, const Tensor& weight, int64_t free_bytes);

// A policy loss over [rows, tokens, hidden], a row at a time. Each of `other_passes` adds a row of logits.
Tensor loss_by_row(const Tensor& hidden, const Tensor& weight, int64_t other_passes);

}  // namespace willfit
