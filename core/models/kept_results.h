#pragma once

#include <deque>

#include "tensor/tensor.h"

namespace willfit {

// Selective checkpointing: the results of costly ops, which a layer's first run keeps for its second.
struct KeptResults {
  std::deque<Tensor> results;
  bool is_second_run = false;
};

}  // namespace willfit
