// What settings cannot do: a line of code, another release or framework, other hardware, a smaller model.
#include <algorithm>
#include <array>
#include <cctype>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "plan/parts.h"

namespace willfit {
namespace {

constexpr int64_t cards_in_a_node = 8;
// One common card of each size.
constexpr std::array usual_cards{"RTX4080", "RTX4090", "RTX5090", "A100-40GB", "RTX-A6000",
                                 "H100",    "H200",    "B200",    "B300"};

std::optional<Estimate> if_it_fits(Workshop& workshop, const Request& request, const Estimate& given) {
  Trials trials(workshop, request, given.findings);
  return trials.fits({}) ? trials.confirm({}).estimate : std::nullopt;
}

Request repaired(Space& space) { return with_changes(space.trials().request(), space.changes_of({})); }

std::string_view work_of(const Space& space) {
  const Reading& reading = space.given().reading;
  return reading.server || reading.job.generation ? "job" : "training";
}

// "It then needs ..." for a variant that fits as it is or, where no plan keeps the math, with such a plan of its own.
std::string outcome_of(Space& space, const Request& request, bool has_exact_plan) {
  if (const auto then = if_it_fits(space.workshop(), request, space.given())) {
    return text("the job then needs {}, and fits with no other change.", describe_need(*then));
  }
  const auto lean = has_exact_plan ? std::nullopt : at_its_leanest(space.workshop(), request);
  return lean ? text("the same {} can then be brought to {}, and plan finds the settings.", work_of(space),
                     describe_need(*lean))
              : std::string();
}

std::string with_label(const std::string& label, const std::string& outcome) {
  return outcome.empty() ? outcome : text("{}: {}", label, outcome);
}

std::string try_forking(const Estimate& given) {
  const Reading& reading = given.reading;
  if (reading.way_to_fork.empty() || given.host_verdict == Verdict::fits) return {};
  Job forked = reading.job;
  forked.loaders.start = StartMethod::fork;
  const Need need = find_host_need(forked, given.outcome.host);
  if (need.on(reading.host_ram) != Verdict::fits) return {};
  return text("Keep every data worker, and start them with fork: a node then needs about {} of RAM. {}",
              format_bytes(need.best), reading.way_to_fork);
}

std::string try_newest_releases(Space& space, bool has_exact_plan) {
  Request request = repaired(space);
  request.with.clear();
  request.use_environment = false;
  const std::optional<Estimate> then = Trials(space.workshop(), request, {}).read({}).estimate;
  if (!then || then->reading.job.loading.dtype != space.given().reading.job.loading.dtype) return {};
  std::vector<std::string> newer;
  for (const Stack::Package& package : then->reading.stack.packages) {
    const auto& before = space.given().reading.stack.packages;
    const auto old = std::ranges::find(before, package.name, &Stack::Package::name);
    if (old != before.end() && old->version < package.version) {
      newer.push_back(text("{} {}", package.name, package.version.str()));
    }
  }
  if (newer.empty()) return {};
  const std::string rest = newer.size() > 1 ? ", with the newest of the other packages" : "";
  return with_label(text("Upgrade to {}{}", newer.front(), rest), outcome_of(space, request, has_exact_plan));
}

std::string try_unsloth(Space& space) {
  const Reading& reading = space.given().reading;
  const Job& job = reading.job;
  const bool is_supervised = job.trains && !job.preference && !job.grpo && !reading.server;
  if (!is_supervised || !job.lora || job.parallelism.ranks > 1 || reading.framework == "unsloth") return {};
  Request request = space.trials().request();
  request.files.clear();
  request.command.clear();
  request.with.clear();
  request.framework = "unsloth";
  request.model = reading.model;
  request.set = {{"load_in_4bit", job.loading.quantization.has_value()},
                 {"use_exact_model_name", true},
                 {"r", job.lora->rank},
                 {"from_pretrained.max_seq_length", job.rows.tokens},
                 {"per_device_train_batch_size", 1}};
  const auto then = if_it_fits(space.workshop(), request, space.given());
  if (!then) return {};
  return text("Train with Unsloth: the same rank and length then need {}, at one row a micro batch.",
              describe_need(*then));
}

Request on_cards(Request request, const Reading& reading, std::string gpus) {
  request.gpus = std::move(gpus);
  if (!request.machine.empty() && request.host_ram.empty()) request.host_ram = text("{}B", reading.host_ram);
  request.machine.clear();
  return request;
}

std::string try_larger_cards(Space& space, bool as_it_is) {
  const Estimate& given = space.given();
  const Reading& reading = given.reading;
  for (const char* name : usual_cards) {
    const int64_t capacity = from_gib(find_card(name)->capacity_gib);
    // An engine's share grows with its card, so its need says little of another.
    const bool is_too_small = as_it_is && !given.outcome.engine && capacity < given.need.low;
    if (capacity < reading.gpu.capacity + GiB || is_too_small) continue;
    const std::string gpus = text("{}x{}", reading.cards.size(), name);
    const Request request = on_cards(repaired(space), reading, gpus);
    if (as_it_is && if_it_fits(space.workshop(), request, given)) return text("As it is, the job fits on {}.", gpus);
    if (!as_it_is && at_its_leanest(space.workshop(), request)) {
      return text("The smallest card on which the same {} fits, with the settings that plan finds there: {}.",
                  work_of(space), gpus);
    }
  }
  return {};
}

std::string try_more_cards(Space& space) {
  const Reading& reading = space.given().reading;
  for (const int64_t times : {2, 4, 8}) {
    const Request request = with_more_cards(repaired(space), reading, times);
    const auto then = at_its_leanest(space.workshop(), request);
    if (!then || then->reading.job.parallelism.ranks <= reading.job.parallelism.ranks) continue;
    const int64_t nodes = request.nodes.value_or(1);
    return text("On {}{} the same {} fits, with the settings that plan finds there.",
                nodes > 1 ? text("{} nodes of ", nodes) : "", request.gpus, work_of(space));
  }
  return {};
}

std::string try_smaller_models(Space& space) {
  for (const std::string& name : smaller_siblings(space.given().reading.model, space.workshop().sources)) {
    Request request = repaired(space);
    request.model = name;
    const std::string outcome = outcome_of(space, request, false);
    if (!outcome.empty()) return with_label(text("The largest model of the family that fits is {}", name), outcome);
  }
  return {};
}

// "qwen2.5-14b-instruct" is the family "qwen2.5" and 14 billion.
std::pair<std::string, double> family_and_size(const std::string& model) {
  const std::vector<std::string> pieces = split(lower(model.substr(model.rfind('/') + 1)), "-_");
  for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
    const auto number = parse_number(piece->substr(0, piece->size() - 1));
    if (!number || (piece->back() != 'b' && piece->back() != 'm')) continue;
    return {join({pieces.begin(), piece}, "-"), piece->back() == 'b' ? *number : *number / 1000};
  }
  return {};
}

}  // namespace

std::string cards_of(const Reading& reading, int64_t times) {
  return text("{}x{}", std::ssize(reading.cards) * times, reading.gpu.name);
}

Request with_more_cards(const Request& request, const Reading& reading, int64_t times) {
  const Parallelism& parallelism = reading.job.parallelism;
  const int64_t on_node = std::clamp<int64_t>(cards_in_a_node / std::ssize(reading.cards), 1, times);
  Request more = on_cards(request, reading, cards_of(reading, on_node));
  more.nodes = parallelism.ranks / parallelism.ranks_on_node * ceil_div(times, on_node);
  // Whichever launcher counts the processes, it starts one on each card.
  const int64_t processes = std::ssize(reading.cards) * on_node;
  if (!reading.server && !reading.job.megatron) more.set.push_back({"launcher.nproc_per_node", processes});
  return more;
}

std::optional<Estimate> at_its_leanest(Workshop& workshop, const Request& request) {
  const std::optional<Estimate> start = Trials(workshop, request, {}).probe({}).estimate;
  if (!start) return std::nullopt;
  Space space(workshop, request, *start);
  const std::optional<Point> point = find_leanest(space.moves().savings, space, workshop.crew, true);
  if (!point || !space.probe(*point).fits() || !space.confirm(*point).fits()) return std::nullopt;
  return space.trials().confirm(space.changes_of(space.moves_at(*point))).estimate;
}

std::vector<std::string> smaller_siblings(const std::string& model, Sources& sources) {
  const auto [family, size] = family_and_size(model);
  const auto ending = [](const std::string& name) { return lower(name.substr(name.rfind('-') + 1)); };
  std::map<double, std::string, std::greater<>> by_size;
  for (const std::string& name : sources.known_models()) {
    const auto [its_family, its_size] = family_and_size(name);
    if (family.empty() || its_family != family || its_size >= size) continue;
    if (!by_size.contains(its_size) || ending(name) == ending(model)) by_size[its_size] = name;
  }
  std::vector<std::string> names;
  names.reserve(by_size.size());
  for (const auto& entry : by_size) names.push_back(entry.second);
  return names;
}

std::vector<std::string> ways_to_keep_workers(const Estimate& given) {
  std::vector<std::string> lines{try_forking(given)};
  if (given.shm_verdict != Verdict::fits) {
    lines.push_back(
        text("Keep every data worker, and give /dev/shm {} GiB: Docker's --shm-size, or a Kubernetes "
             "emptyDir in memory.",
             ceil_div(given.shm_need.high, GiB)));
  }
  std::erase(lines, "");
  return lines;
}

std::vector<std::string> find_otherwise(Space& space, bool has_exact_plan) {
  const Estimate& given = space.given();
  std::vector<std::function<std::string()>> tries;
  for (const Detour& detour : space.moves().detours) {
    tries.emplace_back([&] {
      Request request = with_changes(repaired(space), detour.changes);
      request.with.insert(request.with.end(), detour.with.begin(), detour.with.end());
      return with_label(detour.label, outcome_of(space, request, has_exact_plan));
    });
  }
  if (given.gpu_verdict != Verdict::fits) {
    tries.emplace_back([&] { return try_newest_releases(space, has_exact_plan); });
    if (!has_exact_plan) {
      tries.emplace_back([&] { return try_unsloth(space); });
      tries.emplace_back([&] { return try_larger_cards(space, false); });
      tries.emplace_back([&] { return try_more_cards(space); });
      tries.emplace_back([&] { return try_smaller_models(space); });
    }
    tries.emplace_back([&] { return try_larger_cards(space, true); });
  }
  std::vector<std::string> lines(tries.size());
  space.workshop().crew.run(tries.size(), [&](size_t i) { lines[i] = tries[i](); });
  if (given.host_verdict != Verdict::fits) {
    lines.push_back(text("As it is, the job is safe on nodes with {} of RAM.", format_bytes(given.host_need.high)));
  }
  std::erase(lines, "");
  return lines;
}

}  // namespace willfit
