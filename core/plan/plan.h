// `willfit plan`: the best settings that fit.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "estimate/estimate.h"

namespace willfit {

struct Plan {
  std::string title;
  Value::Map changes;  // as `--set` takes them
  bool keeps_math = true;
  std::vector<std::string> gives_up;
  std::vector<std::string> notes;
  std::optional<double> relative_step_time;  // none for a job that does not train
  bool may_be_slower = false;                // than that, in a way that the roofline does not see
  Estimate check;
  std::string command;  // a whole new one, where no job was given
  Value edits;          // where the changes go: see edits.h
};

struct Advice {
  enum class Kind : uint8_t {
    fix,    // the job does not fit, or stops for another reason
    spare,  // it fits
    vary,
    ways,  // there is no job, only a model
  };

  Kind kind = Kind::fix;
  Estimate given;
  std::vector<Plan> plans;      // the best first
  std::optional<Plan> nearest;  // where there is none
  std::vector<std::string> not_enough;
  std::vector<std::string> otherwise;
  std::vector<std::string> costs;  // of each varied setting
};

struct PlanOptions {
  std::vector<std::string> vary;
  std::vector<std::string> keep;
  // Only the first fix and what is not enough, and nothing for a job that fits.
  bool first_only = false;
  unsigned threads = 0;  // 0 for all cores
  // Gets the number of variants tried so far, several times a second.
  std::function<void(int64_t)> progress;
};

// `sources` and `progress` are called only on the calling thread.
Advice plan(const Request& request, Sources& sources, const PlanOptions& options = {});

}  // namespace willfit
