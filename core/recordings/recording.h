#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "recordings/gpus.h"
#include "recordings/processes.h"
#include "recordings/timeline.h"
#include "recordings/trend.h"

namespace willfit::recordings {

// Raised only where an older willfit would misread the file. New records and fields do not raise it.
inline constexpr int64_t format_version = 1;

// A recording's first line.
struct Header {
  double time = 0;
  std::string node;
  std::string launch;  // what a scheduler's nodes have in common; empty outside one
  std::string name;    // of the file that was asked for
  int64_t task = 0;    // on its node
  std::vector<std::string> command;
  Value::Map environment;
};

Header read_header(const Value& record);

struct Ending {
  int64_t status = 0;      // as a shell gives it
  std::string signal;      // that ended the command
  std::string stopped_by;  // a signal that came from outside while it ran
  double seconds = 0;
};

// RAM or /dev/shm.
struct Room {
  std::optional<int64_t> capacity;
  std::optional<int64_t> free;
  std::string limited_by;  // "cgroup", "machine" or "option"
};

// A rise of the kernel's count of processes that it killed for want of RAM.
struct Kill {
  double seconds = 0;
  bool in_cgroup = false;  // else somewhere on the machine
  std::vector<Process> gone;
};

// The state of a node at one moment, kept for later.
struct Scene {
  double seconds = 0;
  HostUse use;
  Room ram;
  std::vector<Process> largest;
};

// The time in which the most data workers ran.
struct Busiest {
  HostUse use;        // as it began
  int64_t bytes = 0;  // the most that lasted three samples: a worker's start costs more for a moment
  std::vector<int64_t> recent;

  void add(const HostUse& now);
};

struct CardFailure {
  double seconds = 0;
  int64_t gpu = 0;
  int64_t requested = 0;
  std::string snapshot;  // its path
};

struct Exception {
  double seconds = 0;
  std::string text;
};

// What a job did on one node. It takes records as `watch` makes them, or from files, and keeps a bounded digest.
class Recording {
 public:
  // In the order of their times. The tasks of one node may take turns. Gives back warnings of growth.
  std::vector<std::string> add(const Value& record);

  bool is_cut_off() const { return endings < tasks; }
  double duration() const { return ending && !is_cut_off() ? ended_at : seconds; }
  // "exit 0", "killed by SIGKILL" or "cut off".
  std::string outcome() const;

  Header header;
  std::vector<std::string> files;
  int64_t tasks = 0;
  int64_t endings = 0;
  std::optional<Ending> ending;  // the first that failed, else the last
  double seconds = 0;            // of the latest record
  double ended_at = 0;
  int64_t samples = 0;

  ProcessTree processes;
  WatchedGpus gpus;
  Timeline timeline;
  Scene peak;
  Busiest busiest;
  Scene tightest;               // with the least RAM free
  Scene last;                   // in which a process of the job lived
  int64_t largest_sampled = 0;  // resident bytes of one process
  int64_t largest_process = 0;  // the same by the kernel's count, which misses no moment
  Trend ram_trend;

  Room shm;  // at its fullest
  int64_t shm_before = 0;
  double shm_seconds = 0;
  Trend shm_trend;

  std::optional<int64_t> cgroup_kills;  // the kernel's counts, where they could be read
  std::optional<int64_t> machine_kills;
  std::vector<Kill> kills;
  std::vector<CardFailure> card_failures;  // the latest of each snapshot
  std::vector<Exception> exceptions;       // the first few

  Value::Map versions;
  Value::Map settings;
  Value prediction;  // the JSON of `check`
  std::string why_no_prediction;
  std::vector<std::string> notes;

 private:
  std::vector<std::string> add_sample(const Fields& sample);
  Scene scene(const HostUse& use, const Room& ram) const;
  void count_kills(const Fields& sample, const std::vector<Process>& gone);
  void add_card_failure(const Fields& record);
  void add_job(const Fields& record);
  void add_end(const Fields& record);
};

// The JSON of one node, as docs/watch.md describes it.
Value summarize(const Recording& recording);

}  // namespace willfit::recordings
