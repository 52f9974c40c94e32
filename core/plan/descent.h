// The steps of the search within one layout.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "plan/search.h"

namespace willfit {

// The points between two, dial by dial.
struct Region {
  Point floor;
  Point cap;

  auto operator<=>(const Region&) const = default;
};

class Descent {
 public:
  Descent(std::span<const Dial> dials, Oracle& oracle);

  // One for each layout, the given one first. Each has the ladders that give up nothing open.
  std::vector<Region> layouts() const;
  // With this ladder open too, or with all of them.
  Region opened(Region region, size_t dial) const;
  Region opened(Region region) const;
  bool gives_up(size_t dial) const { return dials_[dial].moves.front().sacrifice != Sacrifice::nothing; }
  // The ladders, the costliest first.
  const std::vector<size_t>& order() const { return order_; }

  // The furthest point that the framework takes.
  std::optional<Point> corner(const Region& region) const;
  // A point that fits, and from which no dial can go back.
  std::optional<Point> descend(const Region& region) const;

  // The probe, or the confirmation where a probe that was as close has been wrong.
  Trial judge(const Point& point) const;
  // Notes that a point did not stand up to its confirmation. No search may be running.
  void refute(const Point& point);

 private:
  void take_back(size_t dial, size_t floor, Point& point) const;

  std::span<const Dial> dials_;
  Oracle& oracle_;
  std::vector<size_t> order_;
  std::set<Point> refuted_;
  int64_t doubtful_ = 0;  // spare bytes on the card
};

}  // namespace willfit
