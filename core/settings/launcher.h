#pragma once

#include <span>
#include <string>

#include "settings/command.h"

namespace willfit {

// Takes a launcher and its flags from the front of these words, and gives how many words that was.
// What it starts becomes "python SCRIPT" or "python -m MODULE".
int64_t read_launcher(std::span<const std::string> words, Command& command);

// Where a flag of `accelerate launch` lies in Accelerate's config, as a setting.
std::string accelerate_key(const std::string& flag);

}  // namespace willfit
