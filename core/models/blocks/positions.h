// What tells attention where each token stands: rotary embeddings and masks.
#pragma once

#include "models/blueprint.h"

namespace willfit {

// Sets `cos` and `sin` for the embedded tokens.
void make_rotation(const Blueprint& plan, const Tensor& embedded, const Batch& batch, Pass::Positions& positions);

// One rotation out of those of three axes, where the layers do that.
Pass::Positions pick_axes(const Pass::Positions& positions);

// Rotates queries or keys of [rows, heads, tokens, width].
Tensor rotate(const Blueprint& plan, const Tensor& x, const Pass::Positions& positions);

// Sets the masks of the pass, where its attention needs them.
void make_masks(const Blueprint& plan, const Tensor& embedded, Pass& pass);

}  // namespace willfit
