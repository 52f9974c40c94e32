#pragma once

#include "scripts/scripts.h"

namespace willfit {

// All that a request says of its job, before any framework reads it.
struct Gathered {
  Command command;
  Settings settings;
  ModelLoading loading = ModelLoading::by_flags;
  ScriptCalls calls;
};

// Weakest first: the files, a config that the command names, the command, its script, then --set.
Gathered gather_job(Surroundings& surroundings);

// The same as a document, to see what was made of a script.
Value describe_gathered(const Request& request, Sources& sources);

}  // namespace willfit
