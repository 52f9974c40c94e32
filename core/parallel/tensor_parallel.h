// torch.distributed.tensor.parallel with the usual plan: each rank has some heads, a strip of each MLP and some words.
#pragma once

#include "models/causal_lm.h"
#include "parallel/parallelism.h"

namespace willfit {

// The shapes that one rank holds. Build the model from these.
Architecture local_shapes(Architecture model, const TensorSplit& split);

// Whether the plan suits the model's layers: attention and a gated MLP, whose widths `local_shapes` reaches.
bool has_tensor_plan(const Architecture& model);

// Puts the collectives around the embedding, attention and the MLPs. Call it before any checkpointing.
void join_across_ranks(CausalLm& model, const TensorSplit& split);

// From each rank's words to all of them.
Tensor gather_words(const Tensor& logits, int64_t ranks);

}  // namespace willfit
