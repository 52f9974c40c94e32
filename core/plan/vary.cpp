// --vary: the largest combinations of some settings that fit.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/bytes.h"
#include "base/text.h"
#include "plan/parts.h"
#include "plan/step_time.h"

namespace willfit {
namespace {

constexpr size_t most_rows = 10;
constexpr size_t most_combinations = 64;

// For each varied setting, which of its values.
using Choice = std::vector<size_t>;

int64_t count_in(const Value& value) { return value.get<int64_t>() ? *value.get<int64_t>() : 0; }

class Table {
 public:
  Table(Space& space, const std::vector<std::string>& names) : space_(space), trials_(space.trials()) {
    for (const Quantity& quantity : space.moves().quantities) {
      if (std::ranges::count(names, quantity.name) == 0) continue;
      const auto given = std::ranges::find(quantity.values, quantity.given.quoted(), &Value::quoted);
      quantities_.push_back(&quantity);
      given_.push_back(given == quantity.values.end() ? 0 : given - quantity.values.begin());
    }
  }

  void fill(Advice& advice) {
    Crew& crew = space_.workshop().crew;
    // What a setting costs depends on the others, so it is judged where the job fits.
    Choice start = admitted_start();
    const size_t inner = finest(start);
    start[inner] = largest_at(start, inner).value_or(start[inner]);
    std::vector<char> is_free(quantities_.size());
    crew.run(is_free.size(), [&](size_t i) { is_free[i] = costs_nothing(start, i) ? 1 : 0; });

    const std::vector<Choice> rows = largest_rows(inner, is_free);
    std::vector<std::optional<Plan>> plans(rows.size());
    crew.run(rows.size(), [&](size_t row) { plans[row] = plan_at(with_same_batch(rows[row], is_free)); });
    for (std::optional<Plan>& found : plans) {
      if (found) advice.plans.push_back(std::move(*found));
    }
    if (rows.empty()) advice.nearest = plan_at(smallest(start, is_free));
    for (size_t i = 0; i < quantities_.size(); ++i) {
      advice.costs.push_back(is_free[i] ? text("{} costs next to no memory{}.", quantities_[i]->name,
                                               quantities_[i]->binds ? ", but limits what the others can be" : "")
                                        : cost_of(rows.empty() ? start : rows.front(), i));
    }
    std::erase(advice.costs, "");
  }

 private:
  const Value& value_at(const Choice& choice, size_t i) const { return quantities_[i]->values[choice[i]]; }

  Value::Map varied(const Choice& choice) const {
    Value::Map changes;
    for (size_t i = 0; i < choice.size(); ++i) changes.push_back({quantities_[i]->name, value_at(choice, i)});
    return changes;
  }

  Value::Map changes_at(const Choice& choice) const { return space_.changes_of({{.changes = varied(choice)}}); }
  bool admits(const Choice& choice) const { return trials_.read(changes_at(choice)).trial.runs; }

  static Choice with(Choice choice, size_t i, size_t value) {
    choice[i] = value;
    return choice;
  }

  // The value nearest to `wanted` that the framework takes, other than the choice's own.
  std::optional<Choice> near(const Choice& choice, size_t i, size_t wanted) const {
    constexpr size_t furthest = 16;
    for (size_t distance = 0; distance <= furthest; ++distance) {
      for (const size_t value : {wanted - distance, wanted + distance}) {
        if (value < quantities_[i]->values.size() && value != choice[i] && admits(with(choice, i, value))) {
          return with(choice, i, value);
        }
      }
    }
    return std::nullopt;
  }

  Choice admitted_start() const {
    for (size_t i = 0; i < given_.size() && !admits(given_); ++i) {
      if (const auto other = near(given_, i, given_[i])) return *other;
    }
    return given_;
  }

  Choice smallest(Choice choice, const std::vector<char>& is_free) const {
    for (size_t i = 0; i < choice.size(); ++i) {
      const std::optional<Choice> less = is_free[i] ? std::nullopt : near(choice, i, 0);
      if (less && (*less)[i] < choice[i]) choice = *less;
    }
    return choice;
  }

  int64_t need_at(const Choice& choice) const {
    const std::optional<Estimate>& estimate = trials_.probe(changes_at(choice)).estimate;
    if (!estimate) return 0;
    // Tensors alone, since fragmentation would drown a small difference. An engine fills its share whatever it holds.
    return estimate->reading.server ? estimate->need.best : estimate->outcome.peaks.allocated;
  }

  // Half as much and four times as much both stay within a hundredth of the card.
  bool costs_nothing(const Choice& start, size_t i) const {
    const size_t last = quantities_[i]->values.size() - 1;
    return std::ranges::all_of(std::array{start[i] / 2, std::min((4 * start[i]) + 3, last)}, [&](size_t wanted) {
      const std::optional<Choice> other = near(start, i, wanted);
      return !other || std::abs(need_at(*other) - need_at(start)) < space_.given().reading.gpu.capacity / 100;
    });
  }

  std::string cost_of(const Choice& row, size_t i) const {
    const Quantity& quantity = *quantities_[i];
    const std::optional<Choice> other = near(row, i, row[i] + std::max<size_t>(row[i] / 4, 1));
    if (!other) return {};
    const int64_t bytes = need_at(*other) - need_at(row);
    if (quantity.step.empty()) {
      return text("{}: {} takes {} more than {}.", quantity.name, quantity.values.back().quoted(),
                  format_bytes(std::abs(bytes)), quantity.values.front().quoted());
    }
    const int64_t each = bytes * quantity.per / (count_in(value_at(*other, i)) - count_in(value_at(row, i)));
    return text("{}: each further {} {} about {}.", quantity.name, quantity.step, quantity.per > 1 ? "cost" : "costs",
                format_bytes(std::max<int64_t>(each, 0)));
  }

  // The given value and round ones, for a setting that is not the one bisected.
  std::vector<size_t> coarse_values(size_t i) const {
    std::vector<size_t> values;
    for (size_t value = 0; value < quantities_[i]->values.size(); ++value) {
      const auto count = static_cast<uint64_t>(count_in(quantities_[i]->values[value]));
      const bool is_round = count == 0 || (std::has_single_bit(count) && (quantities_[i]->per == 1 || count >= 512));
      if (is_round || value == given_[i]) values.push_back(value);
    }
    return values;
  }

  std::vector<Choice> combinations(size_t inner, const std::vector<char>& is_free) const {
    std::vector<Choice> all{given_};
    for (size_t i = 0; i < given_.size(); ++i) {
      if (i == inner || (is_free[i] && !quantities_[i]->binds)) continue;
      std::vector<Choice> more;
      for (const size_t value : coarse_values(i)) {
        for (const Choice& choice : all) more.push_back(with(choice, i, value));
      }
      more.resize(std::min(more.size(), most_combinations));
      all = std::move(more);
    }
    return all;
  }

  int64_t tokens_at(const Choice& choice) const {
    const std::optional<Estimate>& estimate = trials_.read(changes_at(choice)).estimate;
    if (!estimate) return 0;
    const Job& job = estimate->reading.job;
    if (!estimate->reading.server) return job.batch_size * (job.rows.tokens + job.new_tokens());
    int64_t product = 1;
    for (size_t i = 0; i < choice.size(); ++i) product *= std::max<int64_t>(count_in(value_at(choice, i)), 1);
    return product;
  }

  // The setting to bisect: the one with the finest steps, of those that cost memory.
  size_t finest(const Choice& start) const {
    const auto step = [&](size_t i) { return quantities_[i]->step.empty() ? 0 : quantities_[i]->per; };
    std::vector<size_t> order(quantities_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), step);
    const auto costly = std::ranges::find_if(order, [&](size_t i) { return !costs_nothing(start, i); });
    return costly == order.end() ? order.front() : *costly;
  }

  std::optional<size_t> largest_at(const Choice& choice, size_t inner) const {
    return find_largest(
        trials_, quantities_[inner]->values.size(),
        [&](size_t value) { return changes_at(with(choice, inner, value)); },
        [&](size_t value) { return admits(with(choice, inner, value)); });
  }

  // A setting that costs nothing, such as accumulation, may bring back the global batch.
  Choice with_same_batch(const Choice& row, const std::vector<char>& is_free) const {
    const Job& given = space_.given().reading.job;
    const auto samples = [&](const Choice& choice) {
      const std::optional<Estimate>& estimate = trials_.read(changes_at(choice)).estimate;
      return estimate && given.trains ? samples_in_step(estimate->reading.job) : 0;
    };
    const int64_t now = samples(row);
    for (size_t i = 0; i < row.size() && now > 0; ++i) {
      const Value::List& values = quantities_[i]->values;
      const int64_t wanted = count_in(value_at(row, i)) * samples_in_step(given) / now;
      const auto found = std::ranges::find(values, wanted, count_in);
      if (!is_free[i] || found == values.end()) continue;
      Choice other = with(row, i, found - values.begin());
      if (samples(other) == samples_in_step(given) && trials_.fits(changes_at(other))) return other;
    }
    return row;
  }

  std::vector<Choice> largest_rows(size_t inner, const std::vector<char>& is_free) {
    if (is_free[inner])
      return trials_.fits(changes_at(given_)) ? std::vector<Choice>(1, given_) : std::vector<Choice>();

    const std::vector<Choice> outer = combinations(inner, is_free);
    std::vector<std::optional<size_t>> largest(outer.size());
    space_.workshop().crew.run(outer.size(), [&](size_t row) { largest[row] = largest_at(outer[row], inner); });
    std::vector<Choice> rows;
    for (size_t row = 0; row < outer.size(); ++row) {
      if (const std::optional<size_t>& value = largest[row]) rows.push_back(with(outer[row], inner, *value));
    }
    return undominated(rows);
  }

  std::vector<Choice> undominated(const std::vector<Choice>& rows) const {
    std::vector<Choice> kept;
    std::ranges::copy_if(rows, std::back_inserter(kept), [&](const Choice& row) {
      return std::ranges::none_of(
          rows, [&](const Choice& other) { return other != row && std::ranges::equal(row, other, std::less_equal()); });
    });
    std::ranges::stable_sort(kept, std::greater(), [&](const Choice& row) { return tokens_at(row); });
    kept.resize(std::min(kept.size(), most_rows));
    return kept;
  }

  std::optional<Plan> plan_at(const Choice& choice) const {
    std::vector<Move> moves;
    for (const Value::Entry& change : varied(choice)) moves.push_back(move_to(change.key, change.value));
    std::optional<Plan> found = space_.plan_of(moves);
    if (!found) return found;
    const Reading& given = space_.given().reading;
    found->keeps_math = found->keeps_math &&
                        (given.server ? found->changes.empty() : has_same_math(given.job, found->check.reading.job));
    const int64_t samples = samples_in_step(found->check.reading.job);
    if (!given.server && given.job.trains && samples != samples_in_step(given.job)) {
      found->gives_up.push_back(text("the global batch: {} in a step, from {}", with_commas(samples),
                                     with_commas(samples_in_step(given.job))));
    }
    found->changes = joined(found->changes, varied(choice));  // a row of the table names every varied setting
    return found;
  }

  Space& space_;
  Trials& trials_;
  std::vector<const Quantity*> quantities_;
  Choice given_;
};

}  // namespace

void vary(Space& space, const std::vector<std::string>& names, Advice& advice) { Table(space, names).fill(advice); }

}  // namespace willfit
