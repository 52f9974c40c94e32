#pragma once

#include "plan/edits.h"
#include "plan/plan.h"
#include "plan/search.h"

namespace willfit {

// The variants of a job that its framework's moves make.
class Space final : public Oracle {
 public:
  // It first mends what would stop the job at any size. No move touches a setting in `keep`.
  Space(Workshop& workshop, const Request& request, const Estimate& given, std::vector<std::string> keep = {});

  bool admits(const Point& point) override;
  Trial probe(const Point& point) override;
  Trial confirm(const Point& point) override;
  size_t edits(const Point& point) override { return editor_.size_of(changes_of(moves_at(point))); }
  bool can_be_saved(const Point& point) override { return editor_.can_save(changes_of(moves_at(point))); }

  std::vector<Move> moves_at(const Point& point) const;
  // With the repairs, and without what the job has already.
  Value::Map changes_of(const std::vector<Move>& chosen) const;
  // Whether the framework takes them, and runs the global batch that they claim to keep.
  bool admits(const std::vector<Move>& chosen);
  // Confirms it. None if it cannot be simulated.
  std::optional<Plan> plan_of(const std::vector<Move>& chosen);
  bool is_kept(const Value::Map& changes) const;

  // Searches only these from now on.
  void narrow(std::vector<Dial> savings) { moves_.savings = std::move(savings); }

  const Moves& moves() const { return moves_; }
  const Estimate& given() const { return given_; }
  Trials& trials() { return trials_; }
  Workshop& workshop() { return workshop_; }

 private:
  void repair();
  std::vector<Move> possible_repairs(const std::vector<Finding>& errors);
  Trial relative(const Trials::Result& result, const Point& point) const;

  Workshop& workshop_;
  const Estimate& given_;
  std::vector<std::string> keep_;
  Moves moves_;
  Editor editor_;
  Trials trials_;
  std::vector<Move> repairs_;
  double given_seconds_;
};

// A server that starts with part of its model on the CPU.
bool spills_to_cpu(const Estimate& estimate);

}  // namespace willfit
