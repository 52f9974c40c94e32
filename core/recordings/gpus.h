#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "recordings/fields.h"
#include "recordings/processes.h"
#include "recordings/trend.h"

namespace willfit::recordings {

// The counters of torch's allocator.
struct Counters {
  int64_t allocated = 0;
  int64_t reserved = 0;
  int64_t peak_allocated = 0;
  int64_t peak_reserved = 0;
};

// One card, as the driver and torch tell of it.
struct WatchedGpu {
  struct Use {
    int64_t job = 0;
    int64_t others = 0;
    int64_t processes = 0;  // of the job, where the driver names them

    int64_t total() const { return job + others; }
  };

  int64_t index = 0;
  std::string uuid;
  std::string name;
  std::optional<int64_t> capacity;
  int64_t before = 0;        // in use when the job began
  bool is_inferred = false;  // the driver hides the processes, so the job's part is the rise over `before`
  Use now;
  Use peak;                            // when the job held most
  std::map<int64_t, Counters> of_pid;  // the living processes that use torch
  Counters torch;                      // their sum, with the peaks of the whole run
  Trend total_trend;
  Trend allocated_trend;

  bool has_counters() const { return torch.peak_reserved > 0; }
  // torch's own peak is exact, and may fall between two samples.
  int64_t peak_job() const { return std::max(peak.job, torch.peak_reserved); }
  std::string label() const;
  std::optional<Rise> rise_near(double seconds) const;
};

class WatchedGpus {
 public:
  void describe(const Fields& record);
  // Gives back the cards whose growth calls for a warning.
  std::vector<const WatchedGpu*> update(const Fields& sample, double seconds, ProcessTree& processes);
  void count(const Fields& record, ProcessTree& processes);
  void forget(int64_t pid);

  // By its UUID, the start of it, or its number. A card that only torch tells of is added.
  WatchedGpu& named(const std::string& card);
  const std::vector<WatchedGpu>& all() const { return gpus_; }
  // The one on which the job held most, or null if it used none.
  const WatchedGpu* fullest() const;

 private:
  void read(WatchedGpu& gpu, const Fields& reading, ProcessTree& processes);

  std::vector<WatchedGpu> gpus_;
  bool driver_names_processes_ = false;
  bool torch_names_cards_ = false;
};

}  // namespace willfit::recordings
