// The parts of OpenRLHF's reader. They ask for settings by the dotted names of 0.10.2 and later.
#pragma once

#include "frameworks/roles.h"

namespace willfit {

// How OpenRLHF behaves at some release. The defaults are those of 0.7.
struct OpenrlhfHabits {
  bool flash_by_default = false;
  bool half_by_default = false;
  bool caps_whole_row = false;  // in PPO, in place of the prompt and the completion
  int64_t training_rows = 4;    // of PPO's micro batches
  int64_t scoring_rows = 8;
  bool has_dotted_flags = false;
};

OpenrlhfHabits openrlhf_habits(const Stack& stack);

// Points the dotted names at the flat ones, where the job or its release has those.
void translate_flat_flags(Reader& reader, bool is_ppo);

// Fills the reader's job with the model that `role` names, as in "model." or "actor.", under DeepSpeed.
void read_openrlhf_model(Reader& reader, const OpenrlhfHabits& habits, const std::string& role);

void read_openrlhf_ppo(Reader& reader, const OpenrlhfHabits& habits);

}  // namespace willfit
