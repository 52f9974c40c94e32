// DeepSeek's multi-head latent attention, whose keys and values are made from one narrow vector for each token.
#pragma once

#include "models/blocks/indexer.h"

namespace willfit {

// A query's or key's head has `Architecture::head_width`, of which `rotary_width` is rotated and shared by all keys.
struct LatentShapes {
  enum class Rotation : uint8_t { halves, pairs, complex };

  int64_t query_rank = 0;  // 0 where one q_proj makes the queries
  int64_t latent = 0;
  int64_t value_width = 0;
  Rotation rotation = Rotation::pairs;
  IndexerShapes indexer = {};  // for sparse attention; a layer runs it if its mixer has an `index_width`
};

Slot latent_attention(const Blueprint& plan, int layer, const LatentShapes& shapes);

}  // namespace willfit
