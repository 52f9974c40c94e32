#pragma once

#include <string>
#include <vector>

#include "settings/request.h"
#include "settings/sources.h"

namespace willfit {

struct Estimate;

// What people usually try next, and would waste their time on.
struct Ideas {
  std::vector<std::string> not_enough;
  std::vector<std::string> crashing;
};

// Reads the job again with each of its reader's ideas, and simulates those that would run.
Ideas try_ideas(const Estimate& estimate, const Request& request, Sources& sources);

}  // namespace willfit
