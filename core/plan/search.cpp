#include "plan/search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "plan/descent.h"

namespace willfit {
namespace {

// Searches run in waves of a fixed size, so that the plans do not depend on the number of cores.
constexpr size_t wave = 4;
constexpr int most_rounds = 8;
// Past this step time, a plan that gives something up is worth a look even beside several that do not.
constexpr double slow = 1.5;
// Beside a plan that gives up nothing, one that goes further down a ladder of sacrifices is of no use to anyone.
constexpr size_t furthest_beside_exact = 4;

// Step times count only to a tenth, since the roofline is no better.
int64_t rough(double ratio) { return std::llround(10 * ratio); }

bool slows(std::span<const Dial> dials, const Point& point) {
  for (size_t dial = 0; dial < point.size(); ++dial) {
    if (point[dial] > 0 && dials[dial].moves[point[dial] - 1].slows) return true;
  }
  return false;
}

double shortfall(const Trial& trial) {
  double bytes = trial.runs ? 0 : std::numeric_limits<double>::max();
  for (const int64_t spare : trial.spare) bytes -= static_cast<double>(std::min<int64_t>(spare, 0));
  return bytes;
}

// A layout, and how its corner came out.
struct Start {
  Region region;
  std::optional<Point> corner;
  Trial trial;
};

std::vector<Start> try_corners(const std::vector<Region>& regions, const Descent& descent, Crew& crew) {
  std::vector<Start> starts(regions.size());
  crew.run(regions.size(), [&](size_t i) {
    const std::optional<Point> corner = descent.corner(regions[i]);
    starts[i] = {regions[i], corner, corner ? descent.judge(*corner) : Trial()};
  });
  return starts;
}

class Search {
 public:
  Search(std::span<const Dial> dials, Oracle& oracle, Crew& crew, const Effort& effort)
      : dials_(dials), oracle_(oracle), crew_(crew), effort_(effort), descent_(dials, oracle) {}

  // Probes are hopeful, so the search is repeated until its finalists stand up. Most of a repeat is already known.
  std::vector<Point> run() {
    std::vector<Point> sound;
    for (int round = 0; round < most_rounds; ++round) {
      explore();
      const std::vector<Point> finalists = choose();
      sound = examine(finalists);
      if (sound.size() == finalists.size()) break;
    }
    return sound;
  }

 private:
  Rank rank(const Point& point) const { return rank_of(dials_, oracle_, point); }
  double time(const Point& point) const { return oracle_.probe(point).seconds; }

  void explore() {
    found_.clear();
    for (const Point& point : trimmed_) {
      if (descent_.judge(point).fits()) found_.emplace(rank(point), point);
    }
    std::vector<Start> starts = try_corners(descent_.layouts(), descent_, crew_);
    const auto merit = [&](const Start& start) {
      return std::tuple(slows(dials_, start.region.floor), rough(start.trial.seconds),
                        oracle_.edits(start.region.floor));
    };
    std::stable_sort(starts.begin() + 1, starts.end(),
                     [&](const Start& one, const Start& other) { return merit(one) < merit(other); });
    search(promising(starts), effort_.retries, false);

    const std::vector<Point> exact = choose();
    const bool wants_others =
        exact.size() < 2 || (!exact.empty() && (time(exact.front()) > slow || slows(dials_, exact.front())));
    if (!exact.empty() && (effort_.others == 0 || !wants_others)) return;
    if (!exact.empty()) rule_out_costliest_move(exact.front(), starts.front().region);
    give_up_one_thing(starts, exact.empty());
    if (found_.empty()) give_up_several(starts);
  }

  // So that a sacrifice comes in place of that move, and not on top of it.
  void rule_out_costliest_move(const Point& point, Region& region) const {
    const bool is_inside = std::ranges::equal(point, region.cap, std::less_equal());
    const std::vector<Region> rest = without_each_move(region, point, false);
    if (is_inside && !rest.empty()) region = rest.front();
  }

  std::vector<Region> promising(const std::vector<Start>& starts) const {
    constexpr double none = std::numeric_limits<double>::max();
    double fastest = none;
    for (const Start& start : starts) {
      if (start.trial.fits() && !slows(dials_, start.region.floor)) fastest = std::min(fastest, start.trial.seconds);
    }
    std::vector<Region> regions;
    for (const Start& start : starts) {
      const bool may_fit = effort_.unloads_host ? start.trial.fits_card() : start.trial.fits();
      const bool comes_second = effort_.plans == 1 && fastest < none && slows(dials_, start.region.floor);
      if (may_fit && !comes_second && start.trial.seconds / effort_.slowest <= fastest &&
          regions.size() < effort_.layouts) {
        regions.push_back(start.region);
      }
    }
    return regions;
  }

  // Descends in each region, and then in those that are left when a move of a plan is ruled out.
  void search(std::vector<Region> regions, size_t retries, bool rules_out_sacrifices) {
    std::multimap<Rank, Region> waiting;
    std::set<Region> seen;
    while (!regions.empty()) {
      std::vector<std::optional<Point>> points(regions.size());
      crew_.run(regions.size(), [&](size_t i) { points[i] = descent_.descend(regions[i]); });
      for (size_t i = 0; i < regions.size(); ++i) {
        const std::optional<Point>& point = points[i];
        if (!point) continue;
        if (!wasteful_.contains(*point)) found_.emplace(rank(*point), *point);
        for (Region& rest : without_each_move(regions[i], *point, rules_out_sacrifices)) {
          if (seen.insert(rest).second) waiting.emplace(rank(*point), std::move(rest));
        }
      }
      regions.clear();
      for (; !waiting.empty() && regions.size() < wave && retries > 0; --retries) {
        regions.push_back(waiting.extract(waiting.begin()).mapped());
      }
    }
  }

  std::vector<Region> without_each_move(const Region& region, const Point& point, bool of_sacrifices) const {
    std::vector<Region> regions;
    for (const size_t dial : descent_.order()) {
      if (point[dial] == region.floor[dial] || descent_.gives_up(dial) != of_sacrifices) continue;
      regions.push_back(region);
      regions.back().cap[dial] = of_sacrifices ? 0 : point[dial] - 1;
    }
    return regions;
  }

  // In the given layout if that is enough. Where nothing else fits, also in the fastest other that is.
  void give_up_one_thing(const std::vector<Start>& starts, bool is_needed) {
    const Start& leanest = *std::ranges::min_element(starts, {}, [](const Start& one) { return shortfall(one.trial); });
    std::vector<size_t> dials;
    std::ranges::copy_if(descent_.order(), std::back_inserter(dials),
                         [&](size_t dial) { return descent_.gives_up(dial); });
    std::vector<std::optional<Region>> chosen(dials.size());
    crew_.run(dials.size(), [&](size_t i) {
      const auto is_enough = [&](const Start& start) {
        Region region = descent_.opened(start.region, dials[i]);
        region.floor[dials[i]] = 1;
        const std::optional<Point> corner = descent_.corner(region);
        if (corner && descent_.judge(*corner).fits()) chosen[i] = region;
        return chosen[i] == region;
      };
      if (is_enough(starts.front()) || !is_needed || !is_enough(leanest)) return;
      for (const Start& start : starts) {
        if (is_enough(start)) return;
      }
    });
    std::vector<Region> regions;
    for (const std::optional<Region>& region : chosen) {
      if (region) regions.push_back(*region);
    }
    search(regions, 0, false);
  }

  void give_up_several(const std::vector<Start>& starts) {
    std::vector<Region> regions(starts.size());
    std::ranges::transform(starts, regions.begin(), [&](const Start& start) { return descent_.opened(start.region); });
    regions = promising(try_corners(regions, descent_, crew_));
    regions.resize(std::min<size_t>(regions.size(), 2));
    search(regions, wave, true);
  }

  // A plan differs from the others by its dials, or by what it gives up.
  std::vector<Point> choose() const {
    std::vector<Point> chosen;
    std::set<std::vector<size_t>> kinds;
    size_t exact = 0;
    for (const auto& [order, point] : found_) {
      const bool is_exact = std::get<Sacrifice>(order) == Sacrifice::nothing;
      std::vector<size_t> kind;
      for (size_t dial = 0; dial < point.size(); ++dial) {
        if (point[dial] > 0 && descent_.gives_up(dial) != is_exact) kind.push_back(dial);
      }
      const size_t room = is_exact || exact == 0 ? effort_.plans : exact + effort_.others;
      const bool is_slow = (exact > 0 && time(point) / effort_.slowest > time(chosen.front())) ||
                           (exact > 1 && is_exact && slows(dials_, point) && !slows(dials_, chosen.back()));
      const bool is_drastic = exact > 0 && !is_exact && std::ranges::any_of(kind, [&](size_t dial) {
                                return point[dial] > furthest_beside_exact;
                              });
      if (chosen.size() >= room || is_slow || is_drastic || !kinds.insert(kind).second) continue;
      chosen.push_back(point);
      if (is_exact) ++exact;
    }
    return chosen;
  }

  // A point that fits with one dial fewer. Memory is not quite monotone, and a layout's own move was never taken back.
  std::optional<Point> trim(const Point& point) const {
    for (size_t dial = 0; dial < point.size(); ++dial) {
      Point less = point;
      less[dial] = 0;
      if (less != point && oracle_.admits(less) && oracle_.probe(less).fits() && oracle_.confirm(less).fits())
        return less;
    }
    return std::nullopt;
  }

  std::vector<Point> examine(const std::vector<Point>& finalists) {
    std::vector<std::optional<Point>> smaller(finalists.size());
    crew_.run(finalists.size(), [&](size_t i) {
      smaller[i] = trim(finalists[i]);
      if (!smaller[i]) oracle_.confirm(finalists[i]);
    });
    std::vector<Point> sound;
    for (size_t i = 0; i < finalists.size(); ++i) {
      if (const std::optional<Point>& less = smaller[i]) {
        wasteful_.insert(finalists[i]);
        trimmed_.erase(finalists[i]);
        if (!wasteful_.contains(*less)) trimmed_.insert(*less);
      } else if (oracle_.confirm(finalists[i]).fits()) {
        sound.push_back(finalists[i]);
      } else {
        descent_.refute(finalists[i]);
      }
    }
    return sound;
  }

  std::span<const Dial> dials_;
  Oracle& oracle_;
  Crew& crew_;
  Effort effort_;
  Descent descent_;
  std::map<Rank, Point> found_;
  std::set<Point> wasteful_;
  std::set<Point> trimmed_;
};

}  // namespace

Rank rank_of(std::span<const Dial> dials, Oracle& oracle, const Point& point) {
  Sacrifice worst = Sacrifice::nothing;
  size_t sacrifices = 0;
  for (size_t dial = 0; dial < point.size(); ++dial) {
    if (point[dial] == 0) continue;
    const Move& move = dials[dial].moves[point[dial] - 1];
    worst = std::max(worst, move.sacrifice);
    sacrifices += move.sacrifice == Sacrifice::nothing ? 0 : 1;
  }
  // The last tie goes to the plan that leaves the costlier dials alone.
  return {worst,
          sacrifices,
          slows(dials, point),
          !oracle.can_be_saved(point),
          rough(oracle.probe(point).seconds),
          oracle.edits(point),
          Point(point.rbegin(), point.rend())};
}

std::vector<Point> find_plans(std::span<const Dial> dials, Oracle& oracle, Crew& crew, const Effort& effort) {
  return Search(dials, oracle, crew, effort).run();
}

std::optional<Point> find_leanest(std::span<const Dial> dials, Oracle& oracle, Crew& crew, bool keeps_math) {
  const Descent descent(dials, oracle);
  std::vector<Region> regions = descent.layouts();
  for (Region& region : regions) region = keeps_math ? region : descent.opened(region);
  const std::vector<Start> starts = try_corners(regions, descent, crew);
  const auto miss = [](const Start& start) { return std::pair(shortfall(start.trial), -start.trial.spare[0]); };
  return std::ranges::min(starts, {}, miss).corner;
}

std::optional<Point> find_nearest(std::span<const Dial> dials, Oracle& oracle, Crew& crew) {
  std::optional<Point> point = find_leanest(dials, oracle, crew, false);
  // A move that saves one memory may cost another, or do nothing.
  for (size_t dial = dials.size(); point && dial-- > 0;) {
    Point less = *point;
    less[dial] = 0;
    if (less != *point && oracle.admits(less) && shortfall(oracle.probe(less)) <= shortfall(oracle.probe(*point))) {
      point = less;
    }
  }
  return point;
}

}  // namespace willfit
