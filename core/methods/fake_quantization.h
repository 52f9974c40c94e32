// Quantisation-aware training as torchao does it from 0.14.
#pragma once

#include "tensor/tensor.h"

namespace willfit {

// Int4 weights and int8 activations, rounded by ordinary ops that autograd follows.
Tensor product_of_rounded(const Tensor& x, const Tensor& weight, const Tensor& bias);

// NVFP4 and MXFP4: both operands are packed, and backward unpacks them.
Tensor product_in_4_bit_floats(const Tensor& x, const Tensor& weight);

}  // namespace willfit
