#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"

namespace willfit {

// A cache of a mounted bucket's files that lies in RAM, such as GCSFuse's on a tmpfs. One on a disk is of no concern.
struct FileCache {
  int64_t most_bytes = largest_size;
  bool takes_random_reads = false;  // otherwise only a file that is read from its start is cached
  std::string setting;              // that limits it, by the user's name
  std::string where;
};

}  // namespace willfit
