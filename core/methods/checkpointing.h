#pragma once

#include "models/causal_lm.h"
#include "tensor/autograd.h"

namespace willfit {

// Selective checkpointing: of some layers, or of some ops in each.
struct Selection {
  int64_t every = 1;              // layer
  bool keeps_costly_ops = false;  // every other matmul, attention, and the collectives of forward
  bool keeps_last_matmul = true;  // whose result backward never reads, as a compiler sees
  bool joins_qkv = false;         // into one matmul
  bool keeps_every_matmul = false;

  bool is_selective() const { return every > 1 || keeps_costly_ops; }
};

// `gradient_checkpointing_enable`: while training, each decoder layer keeps only its input.
void enable_checkpointing(CausalLm& model, Checkpointing kind, const Selection& selection = {});

// Accelerate's, for FSDP2: the attention, the MLP and each norm of a layer keep their own inputs.
void checkpoint_inside_layers(CausalLm& model);

// `enable_input_require_grads`: without it a reentrant checkpoint over a frozen embedding would give no gradients.
void enable_input_gradients(CausalLm& model);

}  // namespace willfit
