#pragma once

#include <cstddef>
#include <vector>

#include "recordings/recording.h"

namespace willfit::recordings {

struct RecordingFile {
  Header header;
  double last_time = 0;
};

// Positions in a list of files.
using FilesOfNode = std::vector<size_t>;
using NodesOfRun = std::vector<FilesOfNode>;

// Files are of one run if one launch asked for them under one name, and they were written at the same time.
// Runs come in the order of their first files.
std::vector<NodesOfRun> group_into_runs(const std::vector<RecordingFile>& files);

}  // namespace willfit::recordings
