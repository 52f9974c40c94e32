#include "plan/space.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "plan/step_time.h"

namespace willfit {
namespace {

std::vector<Finding> errors_of(const Trials::Result& result) {
  std::vector<Finding> found = result.estimate ? objections_to(*result.estimate, true) : std::vector<Finding>();
  std::erase_if(found, [](const Finding& finding) { return finding.severity != Severity::error; });
  return found;
}

bool overlaps(const std::string& one, const std::string& other) {
  return one == other || one.starts_with(other + ".") || other.starts_with(one + ".");
}

Sacrifice worst_of(const std::vector<Move>& moves) {
  return moves.empty() ? Sacrifice::nothing : std::ranges::max(moves, {}, &Move::sacrifice).sacrifice;
}

void add_once(std::vector<std::string>& sentences, const std::string& sentence) {
  if (!sentence.empty() && std::ranges::count(sentences, sentence) == 0) sentences.push_back(sentence);
}

}  // namespace

bool spills_to_cpu(const Estimate& estimate) {
  return std::ranges::count(estimate.reading.findings, "layers-on-cpu", &Finding::code) > 0;
}

Space::Space(Workshop& workshop, const Request& request, const Estimate& given, std::vector<std::string> keep)
    : workshop_(workshop),
      given_(given),
      keep_(std::move(keep)),
      moves_(offer_moves(request, workshop.sources, given.outcome)),
      editor_(request, workshop.sources, moves_, given.reading),
      trials_(workshop, request, objections_to(given, true)),
      given_seconds_(seconds_for_sample(given.reading, given.outcome)) {
  repair();
  for (std::vector<Dial>* dials : {&moves_.savings, &moves_.luxuries}) {
    for (Dial& dial : *dials) {
      std::erase_if(dial.moves, [&](const Move& move) {
        const Value::Map changes = editor_.without_present(move.changes);
        return changes.empty() || is_kept(changes);
      });
    }
    std::erase_if(*dials, [](const Dial& dial) { return dial.moves.empty(); });
  }
}

bool Space::is_kept(const Value::Map& changes) const {
  return std::ranges::any_of(changes, [&](const Value::Entry& change) {
    return std::ranges::any_of(keep_, [&](const std::string& kept) { return overlaps(kept, change.key); });
  });
}

// The reader's own, and then leaving out a setting that an error names, where that changes nothing else.
std::vector<Move> Space::possible_repairs(const std::vector<Finding>& errors) {
  std::vector<Move> possible = moves_.repairs;
  for (const Finding& error : errors) {
    for (const Named& setting : error.settings) {
      const Move removal{.label = "no " + setting.name, .changes = {{setting.name, {}}}};
      const std::optional<Estimate>& then = trials_.read(changes_of({removal})).estimate;
      if (then && has_same_math(then->reading.job, given_.reading.job) &&
          then->reading.job.parallelism.ranks == given_.reading.job.parallelism.ranks) {
        possible.push_back(removal);
      }
    }
  }
  std::ranges::stable_sort(possible, {}, &Move::sacrifice);
  return possible;
}

void Space::repair() {
  std::vector<Finding> errors = errors_of({.estimate = given_});
  if (errors.empty()) return;
  for (Move& move : possible_repairs(errors)) {
    const Value::Map own = editor_.without_present(move.changes);
    if (errors.empty() || own.empty() || is_kept(own)) continue;
    const Trials::Result& then = trials_.probe(changes_of({move}));
    std::vector<Finding> left = errors_of(then);
    if (!then.estimate || left.size() >= errors.size()) continue;
    const auto mended = std::ranges::mismatch(errors, left, {}, &Finding::message, &Finding::message).in1;
    move.note = text("It mends an error: {}", mended->message);
    repairs_.push_back(move);
    errors = std::move(left);
  }
  const std::optional<Estimate>& mended = trials_.probe(changes_of({})).estimate;
  if (repairs_.empty() || !mended) return;
  Moves then = offer_moves(with_changes(trials_.request(), changes_of({})), workshop_.sources, mended->outcome);
  moves_.savings = std::move(then.savings);
  moves_.luxuries = std::move(then.luxuries);
}

std::vector<Move> Space::moves_at(const Point& point) const {
  std::vector<Move> chosen;
  for (size_t dial = 0; dial < point.size(); ++dial) {
    if (point[dial] > 0) chosen.push_back(moves_.savings[dial].moves[point[dial] - 1]);
  }
  return chosen;
}

Value::Map Space::changes_of(const std::vector<Move>& chosen) const {
  Value::Map changes;
  for (const Move& move : repairs_) changes = joined(std::move(changes), move.changes);
  for (const Move& move : chosen) changes = joined(std::move(changes), move.changes);
  return editor_.without_present(changes);
}

bool Space::admits(const std::vector<Move>& chosen) {
  const Trials::Result& result = trials_.read(changes_of(chosen));
  if (!result.estimate || !result.trial.runs) return false;
  const Job& job = result.estimate->reading.job;
  const bool may_differ = given_.reading.server || !job.trains || worst_of(repairs_) == Sacrifice::data ||
                          (job.grpo && worst_of(chosen) == Sacrifice::data);
  return may_differ || samples_in_step(job) == samples_in_step(given_.reading.job);
}

bool Space::admits(const Point& point) { return admits(moves_at(point)); }

Trial Space::relative(const Trials::Result& result, const Point& point) const {
  Trial trial = result.trial;
  trial.seconds = given_seconds_ > 0 ? trial.seconds / given_seconds_ : 1;
  if (result.estimate && spills_to_cpu(*result.estimate) && worst_of(moves_at(point)) != Sacrifice::speed) {
    trial.spare[0] = std::min<int64_t>(trial.spare[0], -1);
  }
  return trial;
}

Trial Space::probe(const Point& point) { return relative(trials_.probe(changes_of(moves_at(point))), point); }

Trial Space::confirm(const Point& point) { return relative(trials_.confirm(changes_of(moves_at(point))), point); }

std::optional<Plan> Space::plan_of(const std::vector<Move>& chosen) {
  const Value::Map changes = changes_of(chosen);
  const Trials::Result& result = trials_.confirm(changes);
  if (!result.estimate) return std::nullopt;
  Plan plan{.changes = changes, .check = *result.estimate, .edits = editor_.place(changes)};
  std::vector<Move> all = repairs_;
  all.insert(all.end(), chosen.begin(), chosen.end());
  std::vector<std::string> labels;
  for (const Move& move : all) {
    labels.push_back(move.label);
    add_once(plan.gives_up, move.gives_up);
    add_once(plan.notes, move.note);
    plan.may_be_slower = plan.may_be_slower || move.slows;
  }
  plan.title = labels.empty() ? "as it is" : join(labels, ", ");
  plan.keeps_math = worst_of(all) == Sacrifice::nothing;
  if (given_seconds_ > 0) {
    plan.relative_step_time =
        std::max(std::round(10 * trials_.probe(changes).trial.seconds / given_seconds_), 1.0) / 10;
  }
  return plan;
}

}  // namespace willfit
