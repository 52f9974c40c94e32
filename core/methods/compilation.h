#pragma once

#include "models/causal_lm.h"

namespace willfit {

// What `torch.compile` is applied to. A loss that is compiled apart says so itself.
struct Compilation {
  enum class Extent : uint8_t { off, layers, model };

  Extent extent = Extent::off;
  bool uses_cuda_graphs = false;
  bool holds_zero_gradients = false;  // of unused results, until backward has left the graph

  bool is_on() const { return extent != Extent::off; }
};

// Makes each decoder layer a graph of its own.
void compile_layers(CausalLm& model);

}  // namespace willfit
