#pragma once

#include <string_view>

#include "settings/version.h"

namespace willfit {

// What a release of Ollama does with a model of one architecture.
struct OllamaHabits {
  Version build{3400};  // of llama.cpp, by date
  int64_t context = 2048;
  bool reads_context_variable = false;
  bool sizes_context_by_cards = false;
  bool quantizes_cache = false;
  int64_t parallel = 4;  // if that fits wholly, else 1
  bool flash_attention = false;
  bool uses_own_engine = false;  // in place of llama.cpp's
  bool own_engine_measures = false;
  bool runs_llama_server = false;
};

inline constexpr Version oldest_ollama{0, 2, 0};
inline constexpr Version newest_ollama{0, 32, 15};

OllamaHabits ollama_habits(Version release, std::string_view architecture);

}  // namespace willfit
