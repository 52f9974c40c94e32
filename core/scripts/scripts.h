#pragma once

#include <functional>
#include <string>
#include <vector>

#include "scripts/shell/launch_line.h"
#include "scripts/surroundings.h"
#include "settings/command.h"

namespace willfit {

// The request's launch command: the one that it gives, or the one that a shell script of it would run.
// A Python file or a notebook among its files is what that command runs, or else runs by itself.
struct Launched {
  Command command;
  const Syntax* script = nullptr;  // null if the command names none that is here
  bool is_given = false;           // as a file
  std::vector<Word> arguments;     // its sys.argv
};

Launched find_launch(Surroundings& surroundings);
Launched follow_launch(const Launch& launch, Surroundings& surroundings);

// Where the calls of a script's job are written, so that a keyword can be added. One that is absent has no span.
struct ScriptCalls {
  Provenance job;  // as in JobCalls
  Provenance load;
  Provenance arguments;
  Provenance adapters;      // LoraConfig, or Unsloth's get_peft_model
  Provenance quantization;  // BitsAndBytesConfig
};

// What reading a Python script came to.
struct ScriptOutcome {
  ModelLoading loading = ModelLoading::by_flags;
  std::vector<std::string> options;  // of its own, which --set may name
  std::vector<Launch> launches;      // where it shows no job itself, the commands that it starts
  ScriptCalls calls;
};

// Adds the keywords of the script's job to the settings, and gives the command its `entry` and `loader`.
// A script that the command names and that shows no job is left to be known by its name and flags.
ScriptOutcome read_script(Launched& launched, Settings& settings, Surroundings& surroundings,
                          const std::function<Seat()>& seat);

}  // namespace willfit
