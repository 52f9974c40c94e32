#pragma once

#include "tensor/tensor.h"

namespace willfit {

// What TRL's SFTTrainer logs from whole logits, while the graph is alive.
struct TokenMetrics {
  enum class Entropy : uint8_t { off, by_row, by_128_tokens };

  bool accuracy = false;
  Entropy entropy = Entropy::off;
  bool shifts_first = false;  // entropy reads the shifted logits too
  bool copies_shifted = true;
};

void log_entropy(const Tensor& logits, TokenMetrics::Entropy kind);
void log_token_metrics(const Tensor& logits, const TokenMetrics& options);

}  // namespace willfit
