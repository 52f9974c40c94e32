// The search for the best settings that fit. It knows dials and trials, and no framework.
//
// The dials that are not ladders make the layouts. In a layout, the search starts with every ladder at its end, and
// takes back one dial after another as far as the job still fits: the costliest first, by bisection. What is left has
// no move to spare. It then searches again without each of those moves, for the plans that do without it.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "frameworks/moves.h"
#include "plan/trials.h"

namespace willfit {

// The move of each dial, counted from 1. 0 leaves the job as it is.
using Point = std::vector<size_t>;

class Oracle {
 public:
  virtual ~Oracle() = default;

  // Cheap: whether the framework takes these settings together.
  virtual bool admits(const Point& point) = 0;
  // Hopeful. Its `seconds` are relative to the job as given.
  virtual Trial probe(const Point& point) = 0;
  virtual Trial confirm(const Point& point) = 0;
  // How many settings change, and whether the job's own files can hold them all.
  virtual size_t edits(const Point& point) = 0;
  virtual bool can_be_saved(const Point& point) = 0;
};

struct Effort {
  size_t plans = 3;          // that keep the math
  size_t others = 2;         // that do not; where there are none of the first, as many as those
  size_t layouts = 4;        // searched, of those that can fit
  size_t retries = 10;       // searches without one of a plan's moves
  double slowest = 2;        // a layout or a plan that takes so many times as long as the best is left out
  bool unloads_host = true;  // a layout that is short of RAM is searched too, since less offload may mend that

  static Effort endless() {
    constexpr size_t all = std::numeric_limits<size_t>::max();
    return {.layouts = all, .retries = all, .slowest = std::numeric_limits<double>::max()};
  }
};

// The lowest is the best plan.
using Rank = std::tuple<Sacrifice, size_t, bool, bool, int64_t, size_t, Point>;
Rank rank_of(std::span<const Dial> dials, Oracle& oracle, const Point& point);

// Confirmed plans that differ in their dials, the best first.
std::vector<Point> find_plans(std::span<const Dial> dials, Oracle& oracle, Crew& crew, const Effort& effort = {});

// The most that the dials can do, or those of them that give up nothing: a point that fits, or else the nearest miss.
std::optional<Point> find_leanest(std::span<const Dial> dials, Oracle& oracle, Crew& crew, bool keeps_math);
// The same with every dial, less those that bring it no nearer.
std::optional<Point> find_nearest(std::span<const Dial> dials, Oracle& oracle, Crew& crew);

}  // namespace willfit
