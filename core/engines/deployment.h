// What vLLM and SGLang have in common: how a model is laid out over cards, and what requests ask of it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/dtype.h"

namespace willfit {

struct Architecture;

// Which end of its range to take, for what only logs tell.
enum class Luck : uint8_t { low, usual, high };

struct Spread {
  double low = 0;
  double usual = 0;
  double high = 0;

  double at(Luck luck) const {
    if (luck == Luck::usual) return usual;
    return luck == Luck::low ? low : high;
  }
};

// Where speculative decoding takes its guesses from.
struct Draft {
  enum class Kind : uint8_t {
    none,
    lookup,      // n-grams, which need no weights
    own_layers,  // multi-token prediction
    eagle,       // layers that read the target's last hidden state, and share its embedding
    eagle3,      // they read three of its states
    model,
  };

  Kind kind = Kind::none;
  int64_t tokens = 0;                         // guessed for each request in a step
  std::shared_ptr<const Architecture> model;  // of the last three kinds
  int64_t vocabulary = 0;                     // of an EAGLE's own head. 0 where it shares the target's
};

struct Deployment {
  DType dtype = DType::bfloat16;
  bool bitsandbytes_4bit = false;
  bool fp8_cache = false;
  std::optional<DType> state_dtype;  // of recurrent layers, where it is not `dtype`
  int64_t tensor_parallel = 1;
  int64_t pipeline_parallel = 1;  // the last stage is simulated, since it samples
  int64_t expert_replicas = 1;    // tensor-parallel groups with requests of their own, which share one set of experts
  bool replicas_share_mlps = false;  // and the head
  bool keeps_experts_whole = false;  // expert parallelism. Otherwise every rank has a slice of each
  bool loads_towers = true;
  int64_t rotary_rows = 0;  // of its tables of rotations, where scaling makes them more than the positions
  int64_t lora_rank = 0;    // 0 for no slots
  int64_t lora_slots = 1;
  int64_t offloaded_bytes = 0;  // of weights, kept on the host
  bool sleep_mode = false;
  Draft draft;

  int64_t expert_ranks() const { return tensor_parallel * expert_replicas; }
  int64_t mlp_ranks() const { return replicas_share_mlps ? expert_ranks() : tensor_parallel; }
};

// What the requests of a step ask of the sampler.
struct Sampling {
  bool filters = true;  // top-k or top-p
  bool penalties = false;
  bool logprobs = false;
  bool prompt_logprobs = false;
  bool verifies_all_drafts = false;  // otherwise one guess of each request
  std::optional<int64_t> longest_prompt;
};

}  // namespace willfit
