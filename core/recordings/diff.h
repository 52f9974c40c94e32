#pragma once

#include <string>
#include <vector>

#include "base/value.h"
#include "recordings/recording.h"

namespace willfit::recordings {

// The JSON that `check` saved, or else the nodes of a recorded run.
struct Compared {
  std::string name;
  Value check;
  std::vector<const Recording*> nodes;
};

// The JSON of `diff`, as docs/diff.md describes it. A single run is compared node by node.
Value diff(const std::vector<Compared>& runs);

}  // namespace willfit::recordings
