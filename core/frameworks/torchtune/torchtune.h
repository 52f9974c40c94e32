#pragma once

#include <string>

#include "frameworks/reader.h"
#include "settings/command.h"

namespace willfit {

// The defaults are those of 0.2.
struct TuneHabits {
  bool has_fsdp2 = false;
  bool shifts_logits = true;
  bool compiles_loss = false;
  bool caps_rows_in_dataset = true;  // otherwise in the tokenizer
  bool has_flex_attention = false;
  bool has_builtin_norm = false;
  bool long_llamas_share_rope = false;  // one table for all layers of Llama 3.1 and later
  bool others_share_rope = false;       // without LoRA
  bool scores_with_temperature = false;
};

TuneHabits tune_habits(const Stack& stack);

// What `tune run` starts. Its name tells the method and whether it is distributed.
std::string tune_recipe(Reader& reader, const Command& command);

// The last name of the component at this key: "llama3_8b" of "torchtune.models.llama3.llama3_8b".
std::string component_at(Settings& settings, const std::string& key);

// Reads the builder at `key` into a job: its shapes and code, and its adapters.
void read_tune_model(Reader& reader, const TuneHabits& habits, const std::string& key, Job& job);

// Adds the settings of a config that torchtune ships, beneath those that are set. False if it has none of that name.
bool add_stock_tune_config(Reader& reader, const std::string& name, const std::string& where);

}  // namespace willfit
