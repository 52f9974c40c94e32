// The parts of a Job that generates.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "methods/distillation.h"
#include "methods/log_probs.h"
#include "methods/policy_head.h"
#include "methods/token_metrics.h"

namespace willfit {

struct Job;
struct Vllm;

// transformers' `generate`. The prompts are the job's rows.
struct Generation {
  int64_t rows = 1;  // at once, on one rank: beams and returned sequences count
  int64_t new_tokens = 1;
  bool samples = false;
  bool top_k = false;
  bool top_p = false;
  bool has_beams = false;
  bool uses_cache = true;
  bool cache_is_fixed = false;
  bool keeps_scores = false;  // of every step
};

// Group relative policy optimisation: generate completions, score them, and train on them.
struct Grpo {
  enum class Reference : uint8_t { none, adapters_off, second_model };
  enum class Head : uint8_t {
    whole_logits,
    tiles,
    fused_rows,   // Liger's, a row at a time. The scoring passes still make whole logits
    hidden_rows,  // Unsloth's: scoring keeps hidden states, and the loss makes the logits of one row at a time
    chunked,      // Unsloth's later one, which keeps log-probabilities
  };
  enum class Generator : uint8_t { transformers, server, colocated };
  enum class Sleep : uint8_t { never, drops_cache, offloads_weights, drops_weights };

  Generation rollout;
  int64_t group = 8;                 // completions of one prompt
  int64_t steps_per_generation = 1;  // micro batches
  int64_t rollouts_kept = 1;         // their tensors wait in a buffer
  bool gathers = true;               // ZeRO-3's weights, to generate
  Generator generator = Generator::transformers;
  std::shared_ptr<const Vllm> engine;  // where it is colocated
  bool engine_shares_weights = false;
  Sleep sleep = Sleep::never;
  // To the host, while the engine starts and while it generates.
  bool offloads_model = false;
  bool offloads_optimizer = false;
  int64_t sync_groups = 0;  // in which ZeRO-3 gathers the weights for the engine; 0 for one parameter at a time

  Reference reference = Reference::none;
  // Further frozen models that score each rollout: a teacher, then reward models.
  std::vector<std::shared_ptr<const Job>> judges;
  // In place of the policy's loss. The first judge teaches, or else the policy with its adapters off.
  std::optional<Distillation> distillation;
  bool scores_old_policy = false;
  int64_t scored_rows = 0;  // in one pass; 0 for all

  Head head = Head::whole_logits;
  LogProbs log_probs = LogProbs::by_row;
  bool logits_cover_prompt = false;
  PolicyHead::Division division = PolicyHead::Division::none;
  bool keeps_outputs = false;  // the undivided logits, to the end of a pass
  TokenMetrics::Entropy entropy = TokenMetrics::Entropy::off;
};

}  // namespace willfit
