// What a job that fits can buy with the memory that it leaves.
#include <algorithm>
#include <numeric>

#include "plan/parts.h"

namespace willfit {
namespace {

constexpr size_t most_plans = 3;

// The last of these that passes.
std::optional<size_t> bisect(std::vector<size_t> open, const std::function<bool(size_t)>& admitted,
                             const std::function<bool(size_t)>& passes) {
  std::optional<size_t> best;
  while (!open.empty()) {
    const auto middle = open.begin() + std::ssize(open) / 2;
    if (!admitted(*middle)) {
      open.erase(middle);
    } else if (passes(*middle)) {
      best = *middle;
      open.erase(open.begin(), middle + 1);
    } else {
      open.erase(middle, open.end());
    }
  }
  return best;
}

std::vector<size_t> from_to(size_t first, size_t end) {
  std::vector<size_t> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// The dials of a subset, each as far as it goes with those before it. None unless all of them can move.
std::vector<Move> spend_on(Space& space, size_t subset) {
  std::vector<const Dial*> dials;
  for (size_t i = 0; i < space.moves().luxuries.size(); ++i) {
    if ((subset >> i) % 2 == 1) dials.push_back(&space.moves().luxuries[i]);
  }
  std::ranges::stable_sort(dials, {}, [](const Dial* dial) { return dial->moves.size(); });
  std::vector<Move> chosen;
  for (const Dial* dial : dials) {
    const auto with = [&](size_t move) {
      std::vector<Move> more = chosen;
      more.push_back(dial->moves[move]);
      return more;
    };
    const auto move = find_largest(
        space.trials(), dial->moves.size(), [&](size_t i) { return space.changes_of(with(i)); },
        [&](size_t i) { return space.admits(with(i)); });
    if (!move) return {};
    chosen = with(*move);
  }
  return chosen;
}

}  // namespace

std::optional<size_t> find_largest(Trials& trials, size_t count, const std::function<Value::Map(size_t)>& changes_at,
                                   const std::function<bool(size_t)>& admitted) {
  const auto hope =
      bisect(from_to(0, count), admitted, [&](size_t i) { return trials.probe(changes_at(i)).trial.fits(); });
  if (!hope) return std::nullopt;
  // Probes are hopeful, so the answer lies at or a little below theirs.
  const auto fits = [&](size_t i) { return trials.fits(changes_at(i)); };
  size_t end = *hope + 1;
  for (size_t stride = 1; end > 0; stride *= 2) {
    const size_t first = end - std::min(stride, end);
    if (const auto found = bisect(from_to(first, end), admitted, fits)) return found;
    end = first;
  }
  return std::nullopt;
}

std::vector<Plan> spend_spare(Space& space) {
  std::vector<std::optional<Plan>> tried(size_t{1} << space.moves().luxuries.size());
  space.workshop().crew.run(tried.size(), [&](size_t subset) {
    const std::vector<Move> chosen = spend_on(space, subset);
    if (subset == 0 || !chosen.empty()) tried[subset] = space.plan_of(chosen);
  });
  std::vector<Plan> plans;
  for (std::optional<Plan>& each : tried) {
    if (each && !each->changes.empty() && each->relative_step_time.value_or(1) <= 1) plans.push_back(std::move(*each));
  }
  // The roofline leaves out kernel launches, which a larger micro batch saves. So a tie goes to more of the moves.
  std::ranges::stable_sort(plans, {}, [](const Plan& each) {
    return std::pair(each.relative_step_time.value_or(1), -std::ssize(each.changes));
  });
  if (plans.size() > most_plans) plans.erase(plans.begin() + most_plans, plans.end());
  if (std::optional<Plan>& same = tried.front()) plans.push_back(std::move(*same));
  return plans;
}

}  // namespace willfit
