#include "plan/plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "plan/kept_sources.h"
#include "plan/parts.h"

namespace willfit {
namespace {

std::string plain(std::string name) {
  name.erase(0, name.find_first_not_of('-'));
  std::ranges::replace(name, '-', '_');
  return name;
}

// The known name that is meant: with dashes for underscores, or without the keys above it.
std::string find_name(const std::string& written, std::vector<std::string> known, const std::string& option,
                      std::string_view what) {
  std::ranges::sort(known);
  known.erase(std::ranges::unique(known).begin(), known.end());
  std::vector<std::string> below;
  for (const std::string& name : known) {
    if (plain(name) == plain(written)) return name;
    if (plain(name).ends_with("." + plain(written))) below.push_back(name);
  }
  if (below.size() == 1) return below.front();
  std::string hint = did_you_mean(written, known);
  std::vector<std::string> holding;
  std::ranges::copy_if(known, std::back_inserter(holding),
                       [&](const std::string& name) { return plain(name).find(plain(written)) != std::string::npos; });
  if (hint.empty() && !holding.empty()) hint = text(" Did you mean {}?", join(holding, " or "));
  if (hint.empty() && !known.empty() && known.size() <= 12) hint = text(" These are: {}.", join(known, ", "));
  throw BadInput(text("'{}' is not {}.{}", written, what, hint), option);
}

std::vector<std::string> names_to_keep(const Moves& moves) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    names.push_back(name);
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      names.push_back(name.substr(0, dot));
    }
  };
  for (const Settings::Setting& setting : moves.settings.all()) add(setting.name);
  for (const Quantity& quantity : moves.quantities) add(quantity.name);
  for (const std::vector<Dial>* dials : {&moves.savings, &moves.luxuries}) {
    for (const Dial& dial : *dials) {
      for (const Move& move : dial.moves) {
        for (const Value::Entry& change : move.changes) add(change.key);
      }
    }
  }
  return names;
}

// The options, with each name as the job spells it.
PlanOptions resolve_names(PlanOptions options, const Request& request, Sources& sources, const Estimate& given) {
  if (options.keep.empty() && options.vary.empty()) return options;
  const Moves moves = offer_moves(request, sources, given.outcome);
  std::vector<std::string> variable(moves.quantities.size());
  std::ranges::transform(moves.quantities, variable.begin(), &Quantity::name);
  for (std::string& name : options.keep)
    name = find_name(name, names_to_keep(moves), "--keep", "a setting of this job");
  for (std::string& name : options.vary) {
    name = find_name(name, variable, "--vary", "a setting that can be varied in this job");
    if (std::ranges::count(options.keep, name) > 0) throw BadInput(name + " cannot both vary and stay", "--keep");
  }
  return options;
}

void find_fixes(Space& space, bool first_only, Advice& advice) {
  const std::vector<Dial>& dials = space.moves().savings;
  Crew& crew = space.workshop().crew;
  Effort effort = first_only ? Effort{.plans = 1, .others = 0} : Effort{};
  if (space.given().reading.server) effort.layouts = 12;  // with no step time to choose them by
  for (const Point& point : find_plans(dials, space, crew, effort)) {
    if (auto found = space.plan_of(space.moves_at(point))) advice.plans.push_back(std::move(*found));
  }
  if (space.given().verdict() != Verdict::fits) advice.not_enough = find_not_enough(space, first_only);
  if (advice.plans.empty()) {
    const std::optional<Point> nearest = find_nearest(dials, space, crew);
    advice.nearest = space.plan_of(nearest ? space.moves_at(*nearest) : std::vector<Move>());
  }
  advice.otherwise = ways_to_keep_workers(space.given());
  if (first_only || space.given().verdict() == Verdict::fits) return;
  const bool has_exact_plan = !advice.plans.empty() && advice.plans.front().keeps_math;
  std::ranges::move(find_otherwise(space, has_exact_plan), std::back_inserter(advice.otherwise));
}

}  // namespace

Advice plan(const Request& request, Sources& sources, const PlanOptions& options) {
  const Workshop* watched = nullptr;
  Crew crew(options.threads, [&] {
    if (options.progress) options.progress(watched->tried);
  });
  KeptSources kept(sources, crew);
  Workshop workshop{kept, crew};
  watched = &workshop;

  Advice advice;
  crew.run(1, [&](size_t) { advice.given = check(request, kept); });  // as a task, so that progress shows
  const Estimate& given = advice.given;
  const bool has_error = std::ranges::count(given.findings, Severity::error, &Finding::severity) > 0;
  const bool runs = given.verdict() == Verdict::fits && !has_error;
  if (runs) advice.kind = Advice::Kind::spare;
  if (runs && options.first_only) return advice;
  const bool has_job = !request.files.empty() || !request.command.empty() || !request.framework.empty() ||
                       !request.set.empty() || given.reading.server;
  if (!has_job && options.vary.empty() && options.keep.empty() && !options.first_only) {
    advice.kind = Advice::Kind::ways;
    find_ways(workshop, request, advice);
    return advice;
  }

  const PlanOptions named = resolve_names(options, request, kept, given);
  std::vector<std::string> pinned = named.keep;
  pinned.insert(pinned.end(), named.vary.begin(), named.vary.end());
  Space space(workshop, request, given, pinned);
  if (!named.vary.empty()) {
    advice.kind = Advice::Kind::vary;
    vary(space, named.vary, advice);
    return advice;
  }
  if (!runs || spills_to_cpu(given)) find_fixes(space, options.first_only, advice);
  if (!advice.plans.empty()) advice.kind = Advice::Kind::fix;
  if (runs && advice.plans.empty()) {
    advice.nearest.reset();
    advice.plans = spend_spare(space);
  }
  return advice;
}

}  // namespace willfit
