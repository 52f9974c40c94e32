// DeepSeek-V4's attention: one shared head over a short window, and over the whole row pooled into few entries.
#pragma once

#include "models/blocks/indexer.h"

namespace willfit {

// Each layer's mixer says how many tokens it pools, and whether an indexer picks among the entries.
struct CompressedShapes {
  int64_t query_rank = 0;
  int64_t output_groups = 0;
  int64_t output_rank = 0;  // of one group
  IndexerShapes indexer = {};
};

Slot compressed_attention(const Blueprint& plan, int layer, const CompressedShapes& shapes);

// The model keeps its norms in fp32, whatever its dtype.
Slot float_norm(const Blueprint& plan, int64_t width);

// A norm without a weight, which only scales in the dtype of `x`.
Tensor scaled_to_unit_rms(const Tensor& x);

}  // namespace willfit
