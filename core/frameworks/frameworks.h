#pragma once

#include <string_view>

#include "frameworks/reader.h"
#include "settings/command.h"

namespace willfit {

struct Framework {
  std::string_view name;  // for --framework
  // Whether the job is this framework's. `script` is the name of the Python file that the command runs, if any.
  bool (*recognises)(const Command& command, std::string_view script, const Settings& settings);
  void (*read)(Reader& reader, std::string_view script);
};

extern const Framework trl_sft;
extern const Framework trainer_script;

// The name of the Python file or module that a command runs, or nothing. Launchers are refused.
std::string script_of(const Command& command);

// The framework that --framework names or the job shows. One that has no reader yet is refused by name.
const Framework& identify_framework(const Request& request, const Command& command, const Settings& settings);

}  // namespace willfit
