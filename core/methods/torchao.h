// torchao's linear layers.
#pragma once

#include "models/blocks/linear.h"
#include "models/causal_lm.h"

namespace willfit {

// A frozen linear over an NF4Tensor. Compiled code unpacks it in one kernel.
Slot nf4_linear(const Linear& original, bool is_compiled);

// What a linear does to its operands before it multiplies them.
enum class Rounding : uint8_t {
  none,
  fake_quantized,  // quantisation-aware training
  float8,
  integers_in_graph,  // later ways of quantisation-aware training
  four_bit_floats,
};

// For every linear but the adapters. Call it after those are added.
void round_operands(CausalLm& model, Rounding kind, bool in_head);

}  // namespace willfit
