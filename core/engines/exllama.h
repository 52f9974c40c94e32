// ExLlamaV2: model.py's placement, each module's scratch_space_fixed, and cache.py.
#pragma once

#include <cstdint>
#include <vector>

#include "models/architecture.h"

namespace willfit {

struct ExllamaRun {
  double bits = 16;  // for each weight of a layer, scales included
  double head_bits = 16;
  int64_t length = 0;
  int64_t cache_tokens = 0;  // of all rows
  int64_t batch = 1;
  int64_t chunk = 2048;
  int64_t logit_rows = 2048;  // in the trial pass of an automatic split
  int64_t key_bits = 16;
  int64_t value_bits = 16;
  bool cache_has_scales = false;
  bool splits_itself = false;
};

struct ExllamaCard {
  int64_t layers = 0;
  int64_t weights = 0;
  int64_t cache = 0;
  int64_t scratch = 0;    // with the rotary tables
  int64_t temporary = 0;  // of a chunk's pass, and what an automatic split holds back
  int64_t logits = 0;

  int64_t total() const { return weights + cache + scratch + temporary + logits; }
};

// Modules go to the cards in order. An automatic split fills each budget with everything, and one by hand with weights
// and scratch alone. What is left over stays on the last card.
std::vector<ExllamaCard> load_exllama(const Architecture& model, const ExllamaRun& run,
                                      const std::vector<int64_t>& budgets);

int64_t exllama_parameters(const Architecture& model);

}  // namespace willfit
