// The gated delta rule, in transformers' PyTorch and in flash-linear-attention's kernels.
#pragma once

#include "models/recurrent/parts.h"

namespace willfit {

// Each is [rows, tokens, heads, width]. The last two have the values' heads, and a width of 1.
struct DeltaInputs {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor beta;
  Tensor decay;

  // Gives queries and keys a head for each of the values'.
  void repeat_heads();
  Layout state() const { return {{value.size(0), value.size(2), key.size(3), value.size(3)}, DType::float32}; }
};

inline constexpr int64_t delta_chunk = 64;  // tokens

Scanned chunked_delta_rule(DeltaInputs x, const ModelCode::Recurrence& code, bool returns_state);
Scanned fused_delta_rule(const DeltaInputs& x, bool returns_state);

// One token, from the cached state.
Scanned delta_rule_step(DeltaInputs x);
Scanned fused_delta_rule_step(const DeltaInputs& x);

}  // namespace willfit
