#pragma once

#include "models/architecture.h"

namespace willfit {

// How torchtitan runs and spreads a mixture of experts.
struct SortedExperts {
  bool weighs_inputs = false;  // by their scores, in place of the results
  int64_t ranks = 1;           // among which the experts are dealt out
  int64_t strips = 1;          // into which each is cut
  int64_t token_ranks = 1;     // that have the same tokens, and route a piece each
};

// Gives the layers that `model.experts` names this mixture in place of their MLP.
void use_sorted_experts(Architecture& model, const SortedExperts& options);

}  // namespace willfit
