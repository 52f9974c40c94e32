#pragma once

#include <string>
#include <vector>

#include "settings/settings.h"

namespace willfit {

// A launch line, taken apart.
struct Command {
  std::vector<std::string> program;  // the words before the first flag: "trl sft", or "python train.py"
  std::string launcher;              // torchrun, accelerate or deepspeed. The program is then what it starts
  // Where the script itself was read: the library call that runs the job, such as "GRPOTrainer", "generate" or "LLM",
  // and the class that loads its model, such as "AutoModelForCausalLM" or "FastLanguageModel".
  std::string entry;
  std::string loader;
  Value::Map launcher_flags;
  Value::Map variables;  // NAME=value words at its front
  Value::Map flags;      // a bare flag is true, and one with several values a list
};

Command parse_command(const std::vector<std::string>& words);

// Adds its variables as `env.NAME`, its launcher's flags as `launcher.NAME` or `accelerate.NAME`, and its flags.
// A flag's value in braces is read as JSON.
void add_command(Settings& settings, const Command& command, Sources& sources);

}  // namespace willfit
