// lm-evaluation-harness, which hands its --model_args to vLLM's LLM class.
#pragma once

#include "scripts/surroundings.h"
#include "settings/command.h"

namespace willfit {

bool is_lm_eval(const Command& command);

// Makes the job a call of LLM, with the keywords of --model_args as its settings.
void unpack_lm_eval(Command& command, Settings& settings, Surroundings& surroundings);

// The flag that holds the model's arguments, as the command spells it, and its value with these changes.
Value::Entry changed_model_args(const Command& command, const Value::Map& changes);

}  // namespace willfit
