#pragma once

#include <string>
#include <vector>

#include "settings/settings.h"

namespace willfit {

// A word of a launch line. One that cannot be known has the text that the script gives it, such as "$BATCH".
struct Word {
  std::string text;
  Provenance provenance;
};

// Who loads the model, and so whose defaults apply.
enum class ModelLoading : uint8_t {
  by_flags,    // as TRL's own scripts do it
  by_script,   // with `from_pretrained`
  by_trainer,  // which the script gives a name
};

// A launch line, taken apart.
struct Command {
  std::vector<std::string> program;  // the words before the first flag: "trl sft", or "python train.py"
  std::string launcher;              // torchrun, accelerate or deepspeed. The program is then what it starts
  // Where the script itself was read: the library call that runs the job, such as "GRPOTrainer", "generate" or "LLM",
  // and the class that loads its model, such as "AutoModelForCausalLM" or "FastLanguageModel".
  std::string entry;
  std::string loader;
  Value::Map launcher_flags;
  Value::Map variables;         // NAME=value words at its front
  Value::Map flags;             // a bare flag is true, and one with several values a list
  std::vector<Word> in_script;  // all of its words, where a shell script holds the line
};

Command parse_command(const std::vector<std::string>& words);

// Where the flag or the variable of this name is written, with its values.
Provenance provenance_of(const Command& command, std::string_view name);

// Adds its variables as `env.NAME`, its launcher's flags as `launcher.NAME` or `accelerate.NAME`, and its flags.
// A flag's value in braces is read as JSON.
void add_command(Settings& settings, const Command& command, Sources& sources);

}  // namespace willfit
