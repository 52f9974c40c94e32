#pragma once

#include <optional>
#include <string>

#include "frameworks/reading.h"
#include "frameworks/vllm/habits.h"

namespace willfit {

// A vLLM job as the user gave it. Its defaults hang on one another, so a variant of the job is a variant of this.
struct VllmJob {
  // The user's own name for each setting that a message may mention.
  struct Names {
    Named batched_tokens;
    Named cache_dtype;
    Named chunking;
    Named eager;
    Named length;
    Named pool_bytes;
    Named sequences;
    Named tensor_parallel;
    Named utilization;
  };

  VllmAsked asked;
  std::optional<DType> dtype;
  std::optional<DType> state_dtype;
  std::optional<double> utilization;
  std::optional<int64_t> batched_tokens;
  std::optional<int64_t> sequences;
  std::optional<int64_t> block_tokens;
  std::optional<int64_t> blocks;
  std::optional<int64_t> swap_bytes;
  std::optional<bool> groups_window_layers;
  int64_t tensor_parallel = 1;
  int64_t pipeline_parallel = 1;
  int64_t expert_replicas = 1;
  bool expert_parallel = false;
  Draft draft;
  int64_t lora_slots = 1;
  int64_t offloaded_bytes = 0;
  bool sleep_mode = false;
  bool doubles_batches = false;  // its defaults
  bool fits_length = false;      // it shortens the context to what its pool holds

  std::optional<bool> piecewise_graphs;
  std::optional<bool> whole_graphs;
  std::optional<int64_t> largest_graph;
  int64_t listed_graphs = 0;
  int64_t rotary_rows = 0;

  Sampling sampling;
  bool knows_requests = false;  // a script makes them. A server's clients may ask for anything
  bool is_command_line = false;
  int64_t cards = 1;  // that one replica could have
  Gpu card;           // before NCCL takes its part
  Names names;

  // The engine, and the card as that engine finds it.
  Vllm engine(const Reading& reading) const;
  Gpu card_with_nccl(const Stack& stack) const;
  // "--max-model-len 4096" or "max_model_len=4096".
  std::string spell(const Named& setting, const std::string& value) const;
};

}  // namespace willfit
