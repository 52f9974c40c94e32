#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/diagnosis.h"
#include "diagnose/traceback.h"

namespace willfit {

// What `torch.cuda.memory._dump_snapshot` wrote. A stack is an index into `stacks`.
struct Snapshot {
  struct Event {
    std::string action;
    int64_t address = 0;  // for `oom`, the bytes that the driver had free
    int64_t size = 0;
    int stream = 0;
    size_t stack = 0;
  };

  struct Block {
    int64_t address = 0;
    int64_t size = 0;
    size_t stack = 0;
  };

  // As it was at the dump.
  struct Segment {
    int64_t address = 0;
    int64_t size = 0;
    bool expandable = false;
    std::vector<Block> blocks;  // those in use
  };

  struct Gpu {
    std::vector<Event> events;
    std::vector<Segment> segments;
  };

  std::string name;
  std::string allocator_options;
  std::vector<Traceback> stacks;
  std::vector<Gpu> gpus;
};

// The history of one GPU up to its first failure, in the form of a simulation's. A tensor's name is the place in the
// user's own code that made it. Those from before the history come first.
struct RecordedTrace {
  Trace trace;
  std::vector<size_t> stacks;      // of each allocation
  std::vector<int64_t> allocated;  // just after each
  int32_t first_recorded = 0;
  bool failed = false;     // at the last allocation
  int64_t reserved = 0;    // at the failure, or at most
  int64_t free_bytes = 0;  // at the failure
  bool expandable = false;
};

RecordedTrace read_history(const Snapshot& snapshot, const Snapshot::Gpu& gpu);

// The innermost frame outside installed packages, and the op that it called.
std::string site_of(const Traceback& frames);

// The least memory, to 2 MiB, in which the allocator serves the trace's requests under these options.
int64_t least_capacity(const RecordedTrace& recorded, const AllocatorOptions& options);

// Adds a report for each GPU. The one that failed, or else the fullest, gives the cause.
void explain_snapshot(const Snapshot& snapshot, Diagnosis& diagnosis);

}  // namespace willfit
