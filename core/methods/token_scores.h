#pragma once

#include "tensor/tensor.h"

namespace willfit {

// How NeMo RL scores tokens from their logits.
struct TokenScores {
  enum class Filter : uint8_t { none, top_k, top_p };

  bool is_split = false;      // the logits may be a rank's share, so its own autograd functions take the softmax
  bool gathers_only = false;  // distillation's top logits, with no softmax of the vocabulary
  bool widens_first = true;   // the model returns fp32
  int64_t chunk_tokens = 0;
  bool trains_in_chunks = false;  // otherwise only passes without a graph have them
  int64_t row_tokens = 0;         // packed rows go through the loss one by one. 0 for all at once
  Filter filter = Filter::none;
  bool also_unfiltered = false;  // for the KL term
};

// From [rows, tokens, vocabulary] to a scalar.
Tensor score_tokens(const Tensor& logits, const TokenScores& way);

// The same from [tokens, rows, hidden] and the head's weight, which makes the logits of one chunk at a time.
Tensor score_hidden_states(const Tensor& hidden, const Tensor& weight, int64_t chunk_tokens);

}  // namespace willfit
