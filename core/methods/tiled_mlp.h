#pragma once

#include "models/causal_lm.h"

namespace willfit {

// Arctic's tiled MLP: each layer's MLP runs over a few tokens at a time, and again in backward.
struct MlpTiles {
  int64_t count = 0;        // where it is given
  int64_t most_tokens = 0;  // of a row, in one; otherwise

  bool is_on() const { return count > 0 || most_tokens > 0; }
};

void tile_mlps(CausalLm& model, const MlpTiles& tiles);

}  // namespace willfit
