#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace willfit::recordings {

// Until then, a steady rise may be a model that loads.
inline constexpr double longest_loading = 600;

// A floor that keeps rising.
struct Rise {
  double until = 0;    // seconds into the run
  double seconds = 0;  // for which it was seen
  double bytes_per_second = 0;
  int64_t bytes = 0;            // at its end
  std::optional<int64_t> room;  // left below the limit at its end

  // A window is at most half the run.
  bool is_long() const { return seconds >= longest_loading / 2; }
  std::optional<double> seconds_left() const;
  // A short rise is often a model that loads, so it is carried forward only a little.
  bool has_limit_in_sight() const;
  // "RAM grew by 120 MiB a minute over 12 min".
  std::string describe(std::string_view what) const;
};

// Follows one figure through a run of any length, in bounded memory.
// It looks at floors, since use swings within each step and a leak lifts the lowest point.
class Trend {
 public:
  // True where this reading calls for a warning: the limit has come into sight, or ten times nearer.
  bool add(double seconds, int64_t bytes, std::optional<int64_t> room);

  // The last rise that was seen, if it matters and went on until near this time. A job's memory falls as it ends.
  std::optional<Rise> rise_near(double seconds) const;

 private:
  struct Floor {
    double seconds = 0;  // of the bucket's start
    int64_t bytes = 0;
  };

  std::optional<Rise> rise_over(double window, double now) const;

  std::vector<Floor> floors_;
  double bucket_seconds_ = 0.04;
  std::optional<Rise> rise_;
  std::optional<double> warned_at_;  // seconds left
};

}  // namespace willfit::recordings
