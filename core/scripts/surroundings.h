#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hardware/allocation.h"
#include "settings/job_files.h"
#include "settings/stack.h"

namespace willfit {

// What a script can ask about its cards.
struct Seat {
  std::vector<Gpu> cards;
  int64_t ranks = 1;
};

// What the scripts of one job see, and what reading them leaves for the report.
class Surroundings {
 public:
  Surroundings(const Request& asked, Sources& window, JobFiles& found)
      : request(asked), sources(window), files(found) {}

  // From --set, or else from this machine.
  std::optional<std::string> variable(const std::string& name) const;
  // Each sentence is kept once.
  void assume(const std::string& sentence);
  // Counts work, and stops a script that would take too long or grow too large.
  void spend(int64_t steps);
  // Half of the budget is gone, so loops and calls should be cut short.
  bool is_hurried() const;

  const Request& request;
  Sources& sources;
  JobFiles& files;
  std::string script;  // for the message when the budget is spent
  std::vector<std::string> assumptions;
  std::vector<Requirement> installs;
  Allocation allocation;

 private:
  int64_t spent_ = 0;
};

inline constexpr int64_t most_script_items = 256;          // of a loop or a list
inline constexpr size_t most_script_bytes = 64 * 1024ULL;  // of a string

}  // namespace willfit
