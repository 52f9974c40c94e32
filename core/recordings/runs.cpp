#include "recordings/runs.h"

#include <algorithm>

namespace willfit::recordings {
namespace {

constexpr double start_spread = 30;  // seconds by which nodes' starts and clocks may differ

bool belongs_to(const RecordingFile& file, const NodesOfRun& run, const std::vector<RecordingFile>& files) {
  const Header& own = file.header;
  bool overlaps = false;
  for (const FilesOfNode& node : run) {
    for (const size_t member : node) {
      const Header& other = files[member].header;
      const bool is_same_task = own.node == other.node && own.task == other.task;
      if (own.launch.empty() || own.launch != other.launch || own.name != other.name || is_same_task) return false;
      overlaps = overlaps ||
                 std::max(own.time, other.time) <= std::min(file.last_time, files[member].last_time) + start_spread;
    }
  }
  return overlaps;
}

}  // namespace

std::vector<NodesOfRun> group_into_runs(const std::vector<RecordingFile>& files) {
  std::vector<NodesOfRun> runs;
  for (size_t i = 0; i < files.size(); ++i) {
    const auto found =
        std::ranges::find_if(runs, [&](const NodesOfRun& run) { return belongs_to(files[i], run, files); });
    NodesOfRun& run = found == runs.end() ? runs.emplace_back() : *found;
    const auto node = std::ranges::find_if(
        run, [&](const FilesOfNode& members) { return files[members.front()].header.node == files[i].header.node; });
    (node == run.end() ? run.emplace_back() : *node).push_back(i);
  }
  return runs;
}

}  // namespace willfit::recordings
