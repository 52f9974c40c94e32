#pragma once

#include "engines/ggml_run.h"
#include "settings/version.h"

namespace willfit {

// What a build of llama.cpp does where the user says nothing.
struct LlamaCppHabits {
  GgmlCode code;
  int64_t context = 512;          // 0 for what the model was trained for
  bool has_experts_flag = false;  // --n-cpu-moe
  bool offloads_all = false;
  bool flash_attention = false;
  bool gives_sequences_own_caches = false;
  bool server_caches_prompts = false;
  bool server_shares_four_slots = false;
  bool fits_itself = false;
  bool server_limits_outputs = false;
  bool drafts_in_one_context = false;  // and --fit counts it. Before, each slot has its own
};

inline constexpr Version oldest_llama_cpp{2824};
inline constexpr Version newest_llama_cpp{10488};

LlamaCppHabits llama_cpp_habits(Version build);

}  // namespace willfit
