// Variants of one job, each read and simulated at most once. Any thread may ask.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "estimate/estimate.h"
#include "plan/crew.h"

namespace willfit {

// What every part of the planning works with.
struct Workshop {
  Sources& sources;
  Crew& crew;
  std::atomic<int64_t> tried = 0;
};

// What a variant came to.
struct Trial {
  bool runs = false;               // nothing but memory stands in its way
  std::array<int64_t, 3> spare{};  // of the card, the host and /dev/shm, past the top of the range. Negative if over
  double seconds = 0;              // for a sample, by the roofline

  bool fits_card() const { return runs && spare[0] >= 0; }
  bool fits() const { return fits_card() && spare[1] >= 0 && spare[2] >= 0; }
};

// A later change replaces an earlier one of that name.
Value::Map joined(Value::Map changes, const Value::Map& more);
Request with_changes(Request request, const Value::Map& changes);
// As JSON.
std::string spell(const Value& value);

// The findings that would make a job stop, and those that say that a setting does not do what it is there for.
// `is_simulated` says whether the estimate has an outcome.
std::vector<Finding> objections_to(const Estimate& estimate, bool is_simulated);

class Trials {
 public:
  struct Result {
    std::optional<Estimate> estimate;  // none if the job cannot be read or modelled
    std::string objection;             // why it cannot be advised, at any size
    bool crashes = false;              // the framework's own objection, as against a setting that would do nothing
    Trial trial;
  };

  // Warnings that are among `tolerated` stand in no variant's way.
  Trials(Workshop& workshop, Request request, std::vector<Finding> tolerated)
      : workshop_(workshop), request_(std::move(request)), tolerated_(std::move(tolerated)) {}

  // Only reads it.
  const Result& read(const Value::Map& changes);
  // One simulation, which is hopeful: what fails it does not fit.
  const Result& probe(const Value::Map& changes);
  // What `check` would say. Where that is not `fits`, the estimate has no findings.
  const Result& confirm(const Value::Map& changes);
  bool fits(const Value::Map& changes) { return probe(changes).trial.fits() && confirm(changes).trial.fits(); }

  const Request& request() const { return request_; }

 private:
  using Results = std::map<std::string, Result>;

  const Result& kept(Results& results, const Value::Map& changes, const std::function<void(Result&)>& work);
  const Result& simulate(Results& results, const Value::Map& changes, Depth depth);
  void object(const std::vector<Finding>& findings, Result& result) const;

  Workshop& workshop_;
  Request request_;
  std::vector<Finding> tolerated_;
  std::mutex mutex_;
  Results readings_;
  Results probes_;
  Results confirmations_;
};

}  // namespace willfit
