// Mamba 2's scan, in transformers' PyTorch and in mamba-ssm's kernels.
#pragma once

#include "models/recurrent/parts.h"
#include "models/recurrent/recurrent.h"

namespace willfit {

// With the names of the paper. Each of the first three is [rows, tokens, heads or groups, width].
struct MambaInputs {
  Tensor x;
  Tensor b;
  Tensor c;
  Tensor dt;  // [rows, tokens, heads]
  Tensor a;   // these three have one number for each head
  Tensor d;
  Tensor dt_bias;

  Layout state() const { return {{x.size(0), x.size(2), x.size(3), b.size(3)}, DType::float32}; }
};

Scanned chunked_mamba_scan(MambaInputs in, int64_t chunk, const ModelCode::Recurrence& code);
Scanned fused_mamba_scan(const MambaInputs& in, const MambaShapes& shapes);

// One token, from the cached state.
Tensor mamba_step(const MambaInputs& in);

// In training, one kernel does all that follows the first projection, and reads the last one's weight itself.
// `shapes` must outlive the graph.
Tensor fused_mamba_layer(const Tensor& projected, const Tensor& output_weight, const MambaShapes& shapes);

}  // namespace willfit
