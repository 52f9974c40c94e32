#pragma once

#include "tensor/tensor.h"

namespace willfit {

// The ways to take the log-probability of each label from logits.
enum class LogProbs : uint8_t {
  whole,     // a log-softmax of everything, then a gather
  each_row,  // a log-softmax of each row, in any dtype
  by_row,    // TRL's selective_log_softmax
  kernel,    // the same in a Triton kernel, with no temporaries
};

// From [rows, tokens, vocabulary] to their sum.
Tensor summed_log_probs(const Tensor& logits, LogProbs kind);

// A scalar that depends on every element.
Tensor total(const Tensor& x);

}  // namespace willfit
