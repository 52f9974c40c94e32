#pragma once

#include <optional>

#include "engines/vllm_options.h"
#include "hardware/hardware.h"
#include "models/architecture.h"
#include "settings/stack.h"

namespace willfit {

// What a job asks of vLLM, as far as that decides which engine runs and with which defaults.
struct VllmAsked {
  bool as_server = false;                // otherwise through the LLM class
  std::optional<int64_t> max_model_len;  // by default the model's positions
  int64_t lora_rank = 0;
  bool bitsandbytes_4bit = false;
  bool fp8_cache = false;
  bool eager = false;
  std::optional<int64_t> images;  // in one prompt
  bool videos = true;
  bool profiles_media = true;
  std::optional<int64_t> max_pixels;  // by default the processor's own
  std::optional<bool> caches_prefixes;
  std::optional<int64_t> pool_bytes;
  std::optional<bool> chunks_prompts;
  std::optional<bool> v1_engine;
  std::optional<bool> v2_runner;
  std::optional<bool> flashinfer_sampler;
  std::optional<bool> estimates_graphs;
  std::optional<bool> extensible_cache;
};

// The engine that the stack's release starts on this card. The caller then sets what else its job names, such as
// `utilization`, `max_sequences` or `sleep_mode`.
Vllm vllm_defaults(const Stack& stack, const Gpu& gpu, const Architecture& model, const VllmAsked& asked = {});

// Whether it refuses to sleep under PyTorch's expandable segments.
bool vllm_sleep_needs_plain_segments(const Stack& stack);

// Whether its first look at the card's free memory comes after NCCL has taken its buffers.
bool vllm_looks_after_nccl(const Stack& stack);

}  // namespace willfit
