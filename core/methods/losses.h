#pragma once

#include "models/causal_lm.h"

namespace willfit {

// The causal language-model loss, in each of the ways that it has been written.
struct Loss {
  enum class Kind : uint8_t {
    whole_logits,  // transformers' own
    token_chunks,  // TRL's chunked_nll: 256 tokens at a time, each under a checkpoint
    tiles,         // TRL's fused head: tiles of 4096 tokens by 32768 words
    fused_chunks,  // Liger's fused linear cross-entropy, which makes its gradients in forward
    cut,           // Cut Cross Entropy: logits exist only inside the kernel
    adaptive,      // Unsloth's, in chunks that follow from the free memory
  };
  enum class Widening : uint8_t { never, in_model, in_loss };                  // where whole logits become fp32
  enum class Balancing : uint8_t { off, all_layers_at_once, layer_by_layer };  // the routers' auxiliary loss
  // In place of all logits: for embeddings, and for a reranker that compares "yes" with "no".
  enum class Pooling : uint8_t { off, hidden_states, two_words };
  // Of each token: DFT, EAFT in LLaMA-Factory and in Axolotl, ASFT with its second model, and weights in the data.
  enum class Weighting : uint8_t { off, probability, entropy, entropy_of_shifted, anchored, given };

  Kind kind = Kind::whole_logits;
  Pooling pooling = Pooling::off;
  int64_t tokens_in_chunk = 0;  // of a cross-entropy over whole logits that backward computes again; 0 for none
  Widening widening = Widening::in_model;
  bool shifts_logits = true;         // copies all but the last token's; otherwise the labels are shifted
  bool masks_logits = false;         // copies them through the attention mask instead
  bool fuses_cross_entropy = false;  // Liger's, over whole logits
  bool compiled = false;             // apart from the model, after the head
  bool chunks_widen_head = true;     // each chunk makes an fp32 copy of the head
  int64_t whole_up_to = 0;           // a micro batch of so few tokens gets whole logits, whatever the kind
  int64_t card_bytes = 0;            // what the given card has for the job, for an adaptive loss
  Balancing balancing = Balancing::off;
  Weighting weighting = Weighting::off;
};

// A module from the last hidden states to the loss. It leaves whole logits, if it makes them, in the pass.
Slot make_loss(const CausalLm& model, const Loss& options);

}  // namespace willfit
