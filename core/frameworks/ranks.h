#pragma once

#include "frameworks/reader.h"
#include "settings/command.h"

namespace willfit {

// Reads the launcher, its config and CUDA_VISIBLE_DEVICES: which cards the job uses, and with how many processes.
// `launches_itself` is for a command that starts a process on every card without being asked.
void read_ranks(Reader& reader, const Command& command, const Hardware& hardware, bool launches_itself);

}  // namespace willfit
