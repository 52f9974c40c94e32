#pragma once

#include <optional>
#include <string>

#include "engines/sglang_options.h"
#include "hardware/hardware.h"
#include "models/architecture.h"
#include "settings/stack.h"

namespace willfit {

// What a job asks of SGLang. Its defaults hang on these and on one another.
struct SglangAsked {
  Deployment deployment;  // its dtypes give way to the two below
  std::optional<DType> dtype;
  std::optional<DType> state_dtype;
  std::optional<double> fraction;
  std::optional<int64_t> context_tokens;  // by default the model's positions
  std::optional<int64_t> chunk_tokens;    // 0 turns chunks off
  int64_t prefill_tokens = 16384;         // in a step, without chunks
  std::optional<int64_t> most_requests;
  std::optional<int64_t> most_tokens;
  int64_t page_tokens = 1;
  std::optional<int64_t> largest_graph;
  std::optional<int64_t> largest_prefill_graph;
  bool decode_graphs = true;
  std::optional<bool> prefill_graphs;
  std::optional<double> window_ratio;
  std::optional<double> state_ratio;
  std::optional<int64_t> state_slots;
  double host_cache_ratio = 0;
  std::optional<int64_t> host_cache_bytes;
  bool separates_windows = true;
  bool caches_prefixes = true;
  bool multimodal = false;        // also for the types that take only text by default
  std::string attention_backend;  // empty for the card's own
};

// The engine that the stack's release starts on this card.
Sglang sglang_defaults(const Stack& stack, const Gpu& gpu, const Architecture& model, const SglangAsked& asked = {});

// The card with what NCCL takes before the engine looks at it.
Gpu with_sglang_collectives(Gpu gpu, const Deployment& deployment);

// The release's name for the largest batch of its graphs.
std::string_view sglang_graph_key(const Stack& stack);

}  // namespace willfit
