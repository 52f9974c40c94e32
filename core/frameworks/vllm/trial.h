#pragma once

#include <functional>

#include "engines/vllm.h"
#include "frameworks/vllm/job.h"
#include "hardware/verdict.h"
#include "loops/train.h"

namespace willfit {

// An engine's start, and the largest step that it admits.
struct VllmRun {
  Outcome outcome;
  VllmEngine::Accounts accounts;
  int64_t pool = 0;
  int64_t one_request = 0;  // of the cache, at full length
  int64_t least_pool = 0;   // more than that, where a hybrid wants a state for every sequence
  int64_t context = 0;
  int64_t least_capacity = 0;  // whose share holds that pool
  bool holds_one_request = false;
  bool found_share_free = false;

  bool starts_and_serves() const { return holds_one_request && found_share_free && !outcome.failure; }
};

// Runs a job and its variants on the given card. `doubt` is that of the evidence.
class VllmTrial {
 public:
  VllmTrial(const Reading& reading, double doubt) : reading_(reading), doubt_(doubt) {}

  // With the usual sizes of what only logs tell.
  VllmRun run(const VllmJob& job, Trace* trace = nullptr) const;
  VllmRun run_unluckiest_start(const VllmJob& job) const;
  Need need(const VllmJob& job) const;
  // The same as its need says, in fewer runs.
  bool fits(const VllmJob& job) const;
  // The longest context below the job's own that passes a test, in steps of 128 tokens. 0 if there is none.
  int64_t longest_context(const VllmJob& job, const std::function<bool(const VllmJob&)>& passes) const;

  const Reading& reading() const { return reading_; }

 private:
  struct Odds {
    Luck luck = Luck::usual;
    bool leanest_pool = false;
  };

  int64_t slack(const VllmEngine::Accounts& accounts, Luck luck) const;
  VllmRun run(const VllmJob& job, Odds odds, Device& device, Trace* trace) const;
  int64_t least_capacity(const VllmJob& job, Odds odds) const;

  const Reading& reading_;
  double doubt_;
};

}  // namespace willfit
