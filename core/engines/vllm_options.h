#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "engines/deployment.h"

namespace willfit {

// A vLLM engine as it will really run. `vllm_defaults` fills it for a release and a card.
struct Vllm : Deployment {
  // What the engine takes out of its share before it gives the rest to the cache.
  enum class Accounting : uint8_t {
    reserved,       // all that it has reserved after the profiling pass
    whole_card,     // that pass's peak, and all else on the card, whoever holds it
    own_peak,       // its weights, that peak, and its growth outside torch
    own_total,      // the same, and its buffers
    after_capture,  // what it finds in use once graphs are captured, and a margin
  };
  enum class Runner : uint8_t {
    v0,
    v1,
    v2,  // samples in kernels of its own, and takes prompt log-probabilities in chunks
  };
  // How top-k and top-p are applied.
  enum class Filter : uint8_t { sort, in_place, flashinfer };
  // How many states of a recurrent layer a request holds. Prefix caching takes more than one.
  enum class States : uint8_t { one, two, one_for_each_block };

  // A graph is captured for 1, 2 and 4 tokens, and then for every eighth size.
  struct Graphs {
    bool piecewise = false;  // one for each stretch between attentions, at every size
    bool whole = true;       // for decoding, up to `max_sequences`
    int64_t largest = 512;
    int64_t listed = 0;             // how many sizes the job names itself
    bool follow_sequences = false;  // they end at twice `max_sequences`
    bool thin_out = false;          // every sixteenth size from 256
    bool twice_with_lora = false;
    bool within_share = false;
    Spread fixed_gib;
    Spread mib_for_layer;        // of each graph
    Spread with_peers{1, 1, 1};  // a factor on that, under tensor parallelism
  };

  struct Habits {
    Accounting accounting = Accounting::reserved;
    Runner runner = Runner::v0;
    Filter filter = Filter::sort;
    Graphs graphs;
    States states = States::one;
    double close_groups = 1;              // kinds of layer whose counts are within this factor make one group each
    int64_t most_latent_tokens = 131072;  // of a cached prompt, that latent attention expands at once
    bool wants_block_for_each_state = false;
    bool counts_steps_under_way = false;  // in a window's cache, rather than one step
    bool wants_share_free = false;        // at the start
    bool profiles_filter = true;
    bool tunes_on_copies = false;  // a first compilation does, and the profiling pass sees them
    bool unpacks_scales = false;   // of 4-bit weights, to float32
    bool counts_ranks_in_kernel = false;
    bool keeps_expert_workspace = false;
    bool groups_window_layers = false;   // so that they keep only their window
    bool prints_request_tokens = false;  // its pool's size is the requests that fit, times their length
    Spread late_context_gib;             // the part of the CUDA context that comes after its first look at the card
    Spread libraries_gib;                // beyond that context
    Spread collectives_gib;              // the same, once it has tensor-parallel peers
  };

  double utilization = 0.9;           // its share of `card_capacity`
  std::optional<int64_t> pool_bytes;  // in place of what that share leaves
  int64_t block_tokens = 16;
  int64_t max_model_len = 2048;
  int64_t max_batched_tokens = 2048;
  int64_t max_sequences = 256;
  bool chunks_prompts = false;  // otherwise a step takes at least `max_model_len` tokens
  int64_t media_tokens = 0;     // of the largest image or video that it takes
  int64_t media_items = 1;      // in one prompt
  bool profiles_media = true;
  bool compiles = false;
  bool graphs = true;
  int64_t swap_bytes = 0;  // of the host, for preempted sequences

  // The pool is sized from these, whatever Device the engine is run on.
  int64_t card_capacity = 0;
  int64_t card_in_use = 0;

  Luck luck = Luck::usual;
  // The unlucky pool: the compile cache is cold, and graphs are expected to be as large as they turn out.
  bool leanest_pool = false;
  Habits habits;

  // The most that one step takes.
  int64_t step_tokens() const {
    return chunks_prompts ? max_batched_tokens : std::max(max_batched_tokens, max_model_len);
  }
  int64_t step_sequences() const { return std::min(max_sequences, step_tokens()); }
};

}  // namespace willfit
