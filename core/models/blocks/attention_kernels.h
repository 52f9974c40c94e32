#pragma once

#include "models/blueprint.h"

namespace willfit {

// Each is [rows, heads, tokens, width].
struct Heads {
  Tensor query;
  Tensor key;
  Tensor value;
};

// transformers' attention interface: eager, SDPA or FlashAttention-2. The result is [rows, tokens, heads, width].
// `stored_mask` is GPT-2's own causal buffer, and `sinks` a learned score for each head. Both may be undefined.
Tensor attend(const Blueprint& plan, const Heads& heads, const Tensor& mask, const Tensor& stored_mask, Pass& pass,
              const Tensor& sinks = {});

}  // namespace willfit
