#include "plan/search.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "testing/property.h"

namespace willfit {
namespace {

using testing::any_from;

// Each move saves some bytes and costs some time. A probe overlooks `unseen` bytes.
struct Sums final : Oracle {
  struct Effect {
    int64_t saves = 0;
    double costs = 0;
  };

  std::vector<Dial> dials;
  std::vector<std::vector<Effect>> effects;
  int64_t over = 0;
  int64_t unseen = 0;

  void add(std::vector<Effect> moves, Sacrifice sacrifice = Sacrifice::nothing, bool is_ladder = true) {
    dials.push_back({.moves = std::vector(moves.size(), Move{.sacrifice = sacrifice}), .is_ladder = is_ladder});
    effects.push_back(std::move(moves));
  }

  bool admits(const Point& /*point*/) override { return true; }
  Trial probe(const Point& point) override {
    Trial trial = confirm(point);
    trial.spare[0] += unseen;
    return trial;
  }
  Trial confirm(const Point& point) override {
    Trial trial{.runs = true, .spare = {-over, 0, 0}, .seconds = 1};
    for (size_t dial = 0; dial < point.size(); ++dial) {
      if (point[dial] == 0) continue;
      trial.spare[0] += effects[dial][point[dial] - 1].saves;
      trial.seconds += effects[dial][point[dial] - 1].costs;
    }
    return trial;
  }
  size_t edits(const Point& point) override { return point.size() - std::ranges::count(point, 0); }
  bool can_be_saved(const Point& /*point*/) override { return true; }
};

Sums any_space() {
  Sums space;
  for (int64_t left = any_from(1, 5); left > 0; --left) {
    const bool is_layout = space.dials.empty() && any_from(0, 1) == 1;
    std::vector<Sums::Effect> moves;
    for (int64_t count = any_from(1, 3); count > 0; --count) {
      const Sums::Effect before = moves.empty() || is_layout ? Sums::Effect{} : moves.back();
      moves.push_back({before.saves + any_from(1, 20), before.costs + (static_cast<double>(any_from(0, 4)) / 10)});
    }
    space.add(moves, is_layout || any_from(0, 3) > 0 ? Sacrifice::nothing : Sacrifice::data, !is_layout);
  }
  space.over = any_from(1, 60);
  space.unseen = any_from(0, 3);
  return space;
}

std::vector<Point> all_points(const std::vector<Dial>& dials) {
  std::vector<Point> points{Point(dials.size())};
  for (size_t dial = 0; dial < dials.size(); ++dial) {
    for (Point point : std::vector(points)) {
      while (++point[dial] <= dials[dial].moves.size()) points.push_back(point);
    }
  }
  return points;
}

// What it gives up, its rough time, and its edits.
auto merit(Sums& space, const Point& point) {
  const Rank rank = rank_of(space.dials, space, point);
  return std::tuple(static_cast<int>(std::get<Sacrifice>(rank)), std::get<int64_t>(rank), space.edits(point));
}

TEST(Search, FindsWhatTryingEverythingFinds) {
  testing::for_all(200, [] {
    Sums space = any_space();
    std::vector<Point> fitting = all_points(space.dials);
    std::erase_if(fitting, [&](const Point& point) { return !space.confirm(point).fits(); });
    Crew crew(1);
    const std::vector<Point> plans = find_plans(space.dials, space, crew, Effort::endless());
    RC_ASSERT(plans.empty() == fitting.empty());
    if (fitting.empty()) return;
    const auto best = merit(space, std::ranges::min(fitting, {}, [&](const Point& one) { return merit(space, one); }));
    RC_ASSERT(std::get<0>(merit(space, plans.front())) == std::get<0>(best));
    // A plan that gives something up gives up as little as it can, however slow that makes it.
    if (std::get<0>(best) == 0) RC_ASSERT(merit(space, plans.front()) == best);
  });
}

TEST(Search, EveryPlanFitsAndHasNoMoveToSpareOnAnyNumberOfThreads) {
  testing::for_all(100, [] {
    Sums space = any_space();
    Crew one(1);
    Crew five(5);
    const std::vector<Point> plans = find_plans(space.dials, space, one);
    RC_ASSERT(plans == find_plans(space.dials, space, five));
    for (const Point& plan : plans) {
      RC_ASSERT(space.confirm(plan).fits());
      for (size_t dial = 0; dial < plan.size(); ++dial) {
        Point less = plan;
        less[dial] = 0;
        RC_ASSERT(less == plan || !space.confirm(less).fits());
      }
    }
  });
}

TEST(Search, ASlowPlanThatKeepsTheMathComesBeforeAFastOneThatDoesNot) {
  Sums space;
  space.add({{10, 0.9}});
  space.add({{4, -0.1}, {10, -0.5}}, Sacrifice::data);
  space.over = 10;
  Crew crew;
  EXPECT_THAT(find_plans(space.dials, space, crew), ::testing::ElementsAre(Point{1, 0}, Point{0, 2}));
}

TEST(Search, TheNearestMissLeavesOutMovesThatDoNothing) {
  Sums space;
  space.add({{3, 0}, {5, 0}});
  space.add({{0, 0}});
  space.add({{-2, 0}}, Sacrifice::data);
  space.over = 10;
  Crew crew;
  EXPECT_EQ(find_nearest(space.dials, space, crew), (Point{2, 0, 0}));
}

TEST(Crew, ErrandsRunOnItsOwnThreadAndTheFirstErrorComesBack) {
  Crew crew(3);
  std::vector<std::thread::id> threads(8);
  crew.run(threads.size(), [&](size_t i) { crew.at_home([&] { threads[i] = std::this_thread::get_id(); }); });
  EXPECT_THAT(threads, ::testing::Each(std::this_thread::get_id()));
  const auto fail = [&] {
    crew.run(8, [](size_t i) {
      if (i > 2) throw std::runtime_error(std::to_string(i));
    });
  };
  EXPECT_THAT(fail, ::testing::ThrowsMessage<std::runtime_error>("3"));
}

}  // namespace
}  // namespace willfit
