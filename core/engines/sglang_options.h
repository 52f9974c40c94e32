#pragma once

#include <cstdint>
#include <optional>

#include "engines/deployment.h"

namespace willfit {

// An SGLang engine as it will really run. `sglang_defaults` fills it for a release and a card.
struct Sglang : Deployment {
  struct Habits {
    bool separates_windows = false;  // layers with a window have a pool of their own
    bool counts_draft = false;       // in its share. Otherwise the draft's weights and cache lie beside it
    bool graphs_share_logits = false;
    bool guesses_share_states = false;  // their states come out of the states' part, and not off the top
    int64_t image_cache_bytes = 0;      // that it keeps back from the pools
    int64_t states_for_request = 1;     // prefix caching keeps more
    int64_t logprob_chunk = 0;          // the tokens of a prompt that it scores at once. 0 for all
    int64_t workspace_bytes = 0;        // of its attention backend
    Spread late_context_gib;            // the part of the CUDA context that comes after its first look at the card
  };

  double fraction = 0.88;  // of what is free before it loads, for weights and pools
  int64_t context_tokens = 2048;
  int64_t step_tokens = 8192;  // of prompts
  std::optional<int64_t> most_requests;
  std::optional<int64_t> most_tokens;  // in the pool
  int64_t page_tokens = 1;
  double window_ratio = 0.8;  // tokens of the windowed layers' pool for each of the others'
  double state_ratio = 0.9;   // bytes of recurrent states for each of the KV cache
  std::optional<int64_t> state_slots;
  int64_t usual_batch = 160;  // of decoding requests: the largest for which it would capture a graph
  bool decode_graphs = true;
  bool takes_images = false;
  double host_cache_ratio = 0;              // of a second pool in pinned RAM to the card's
  std::optional<int64_t> host_cache_bytes;  // in place of that
  int64_t prefill_graph_tokens = 0;         // 0 for no such graphs

  // The pools are sized from these, whatever Device the engine is run on.
  int64_t card_capacity = 0;
  int64_t card_in_use = 0;

  Luck luck = Luck::usual;
  Habits habits;
};

// server_args.py: how many sizes it captures up to the largest.
int64_t count_decode_graphs(const Sglang& options);
int64_t count_prefill_graphs(int64_t largest_tokens);

}  // namespace willfit
