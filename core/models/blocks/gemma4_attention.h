#pragma once

#include <span>

#include "models/blueprint.h"

namespace willfit {

struct Gemma4AttentionParts {
  enum class Sharing : uint8_t {
    none,
    stores,  // its keys and values, for the later layers of its kind
    reuses,  // those, and makes none of its own
  };

  Sharing sharing = Sharing::none;
  bool keys_are_values = false;  // it has no v_proj
  bool rotates_halves = false;   // the tower's, one for each side of the image
};

// Queries, keys and values are each normed. It serves the language model and the tower.
Slot gemma4_attention(const Blueprint& plan, int layer, const Gemma4AttentionParts& parts);

// Keeps the tensors' memory and drops their graph. Checkpoints hold the shared keys, whose graph holds the checkpoints.
void cut_from_graph(std::span<Tensor> tensors) noexcept;

}  // namespace willfit
