#pragma once

#include "models/causal_lm.h"
#include "tensor/autograd.h"

namespace willfit {

// `gradient_checkpointing_enable`: while training, each decoder layer keeps only its input.
void enable_checkpointing(CausalLm& model, Checkpointing kind);

// Accelerate's, for FSDP2: the attention, the MLP and each norm of a layer keep their own inputs.
void checkpoint_inside_layers(CausalLm& model);

// `enable_input_require_grads`: without it a reentrant checkpoint over a frozen embedding would give no gradients.
void enable_input_gradients(CausalLm& model);

}  // namespace willfit
