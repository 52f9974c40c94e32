// Rotary embeddings that are not written as Llama's `x * cos + rotate_half(x) * sin`. Each rotates all of `x`.
#pragma once

#include "models/blueprint.h"

namespace willfit {

// cat(a * cos - b * sin, b * cos + a * sin), where `a` and `b` are the halves, or the even and the odd columns.
Tensor rotate_halves_apart(const Tensor& x, const Pass::Positions& positions);
Tensor rotate_pairs_apart(const Tensor& x, const Pass::Positions& positions);

// One product of complex numbers, in fp32.
Tensor rotate_as_complex(const Tensor& x, const Pass::Positions& positions);

// DeepSeek-V4's: the last `positions.cos.size(-1)` columns, in fp32, and then joined to the rest.
Tensor rotate_tail_in_float(const Tensor& x, const Pass::Positions& positions);

}  // namespace willfit
