#include "plan/descent.h"

#include <algorithm>
#include <numeric>

namespace willfit {
namespace {

// Offload moves bytes from the card to the host, so a corner can be short of RAM that a later point has.
bool is_no_worse(const Trial& then, const Trial& now) {
  for (size_t memory = 0; memory < now.spare.size(); ++memory) {
    if (then.spare[memory] < std::min<int64_t>(now.spare[memory], 0)) return false;
  }
  return then.runs;
}

}  // namespace

Descent::Descent(std::span<const Dial> dials, Oracle& oracle) : dials_(dials), oracle_(oracle) {
  for (size_t dial = dials.size(); dial-- > 0;) {
    if (dials[dial].is_ladder) order_.push_back(dial);
  }
  std::ranges::stable_sort(order_, std::greater(), [&](size_t dial) { return dials[dial].moves.front().sacrifice; });
}

std::vector<Region> Descent::layouts() const {
  Region given{Point(dials_.size()), Point(dials_.size())};
  for (const size_t dial : order_) {
    if (!gives_up(dial)) given = opened(given, dial);
  }
  std::vector<Region> regions{given};
  for (size_t dial = 0; dial < dials_.size(); ++dial) {
    const size_t before = regions.size();
    for (size_t move = 1; move <= dials_[dial].moves.size() && !dials_[dial].is_ladder; ++move) {
      for (size_t i = 0; i < before; ++i) {
        Region region = regions[i];
        region.floor[dial] = region.cap[dial] = move;
        regions.push_back(std::move(region));
      }
    }
  }
  return regions;
}

Region Descent::opened(Region region, size_t dial) const {
  region.cap[dial] = dials_[dial].moves.size();
  return region;
}

Region Descent::opened(Region region) const {
  for (const size_t dial : order_) region = opened(region, dial);
  return region;
}

std::optional<Point> Descent::corner(const Region& region) const {
  if (oracle_.admits(region.cap)) return region.cap;
  Point point = region.floor;
  for (size_t dial = 0; dial < point.size(); ++dial) {
    point[dial] = region.cap[dial];
    while (point[dial] > region.floor[dial] && !oracle_.admits(point)) --point[dial];
  }
  return oracle_.admits(point) ? std::optional(point) : std::nullopt;
}

Trial Descent::judge(const Point& point) const {
  const Trial hope = oracle_.probe(point);
  const bool is_doubtful = hope.fits() && (hope.spare[0] < doubtful_ || refuted_.contains(point));
  return is_doubtful ? oracle_.confirm(point) : hope;
}

void Descent::refute(const Point& point) {
  refuted_.insert(point);
  const Trial truth = oracle_.confirm(point);
  if (truth.runs) doubtful_ = std::max(doubtful_, oracle_.probe(point).spare[0] - truth.spare[0]);
}

void Descent::take_back(size_t dial, size_t floor, Point& point) const {
  const Trial now = judge(point);
  std::vector<size_t> open(point[dial] - floor);
  std::iota(open.begin(), open.end(), floor);
  // Most dials are not needed at all, so the floor is tried first.
  for (auto next = open.begin(); !open.empty(); next = open.begin() + std::ssize(open) / 2) {
    Point other = point;
    other[dial] = *next;
    if (!oracle_.admits(other)) {
      open.erase(next);
    } else if (is_no_worse(judge(other), now)) {
      point = other;
      open.erase(next, open.end());
    } else {
      open.erase(open.begin(), next + 1);
    }
  }
}

std::optional<Point> Descent::descend(const Region& region) const {
  const std::optional<Point> start = corner(region);
  if (!start || !judge(*start).fits_card()) return std::nullopt;
  Point point = *start;
  const int passes = judge(point).fits() ? 1 : 2;
  for (int pass = 0; pass < passes; ++pass) {
    for (const size_t dial : order_) take_back(dial, region.floor[dial], point);
    if (!judge(point).fits()) return std::nullopt;
  }
  return point;
}

}  // namespace willfit
