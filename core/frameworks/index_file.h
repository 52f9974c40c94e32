#pragma once

#include <optional>
#include <string>

#include "host/indices.h"
#include "settings/sources.h"

namespace willfit {

struct IndexFile {
  Shard shard;
  int64_t bytes = 0;
  int64_t data_bytes = 0;  // of the .bin file beside it
};

// The counts in `prefix`.idx, from its header and its last entry. Nothing if the file is not there.
// One that is cut short or is not Megatron's is bad input, and so is a .bin file that is shorter than it says.
std::optional<IndexFile> read_index_file(Sources& sources, const std::string& prefix);

}  // namespace willfit
