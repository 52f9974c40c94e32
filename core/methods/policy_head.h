#pragma once

#include "methods/token_scores.h"
#include "models/causal_lm.h"

namespace willfit {

// How verl and OpenRLHF get each token's log-probability, and its entropy, from the last hidden states.
struct PolicyHead {
  enum class Kind : uint8_t {
    whole_logits,
    chunks,       // verl's FusedLinearForPPO, which makes the logits of 512 tokens at a time
    kernel,       // its Triton kernel
    wide_chunks,  // VeOmni's, of 1,024
  };
  // How the logits are divided by the temperature.
  enum class Division : uint8_t { none, in_place, in_view, into_copy };
  // What is copied out of padded rows' logits.
  enum class Copy : uint8_t { nothing, completions, all };
  enum class Entropy : uint8_t { eager, chunks, compiled };

  Kind kind = Kind::whole_logits;
  Division division = Division::none;
  Copy copy = Copy::nothing;
  Entropy entropy = Entropy::compiled;
  int64_t entropy_chunk = 2048;  // tokens
  bool checkpoints_entropy = false;
  bool scores_entropy = false;  // beside the old log-probabilities
  bool trains_entropy = false;
  bool widens = false;                      // the logits, to fp32
  bool overwrites = false;                  // them with their gradient, unless the entropy needs them
  bool sums_squares = false;                // of the probabilities, for verl's optimal token baseline
  std::optional<TokenScores> token_scores;  // NeMo RL's, in place of FlashAttention's cross entropy
};

// verl's Triton kernel, from [tokens, hidden] and the head's weight to a scalar.
Tensor policy_in_kernel(const Tensor& hidden, const Tensor& weight);

Tensor divide_by_temperature(const Tensor& logits, PolicyHead::Division division);

// The module that follows the body in place of the head. Null where whole logits are made.
Slot make_fused_policy_head(CausalLm& model, const PolicyHead& head);

// From [rows, tokens, vocabulary] to a scalar. It rebinds `logits` as the original does.
Tensor policy_loss(Tensor& logits, const PolicyHead& head, int64_t completion_tokens, bool with_entropy);

}  // namespace willfit
