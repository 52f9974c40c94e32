#pragma once

#include <string_view>

#include "frameworks/reader.h"
#include "settings/command.h"

namespace willfit {

struct Framework {
  std::string_view name;           // for --framework
  std::string_view commands = {};  // the programs that start a process on every card by themselves
  std::string_view harmless = {};  // its own settings that leave memory as it is, for `list_leftovers`
  // Whether the job is this framework's. `script` is the name of the Python file that the command runs, if any.
  bool (*recognises)(const Command& command, std::string_view script, const Settings& settings);
  void (*read)(Reader& reader, const Command& command);
  // Puts the settings together before the ranks are read, for a framework whose own settings count them.
  void (*prepare)(Reader& reader, const Command& command) = nullptr;
};

#define WILLFIT_FRAMEWORK(framework, offer) extern const Framework framework;
#include "frameworks/frameworks.def"
#undef WILLFIT_FRAMEWORK

// The name of the Python file or module that a command runs, or nothing.
std::string script_of(const Command& command);

// The framework that --framework names or the job shows. One that has no reader yet is refused by name.
const Framework& identify_framework(const Request& request, const Command& command, const Settings& settings);

// The last part of a path.
std::string file_name(const std::string& path);

}  // namespace willfit
