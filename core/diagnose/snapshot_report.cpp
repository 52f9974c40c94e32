#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "diagnose/job_replay.h"
#include "diagnose/snapshot.h"
#include "diagnose/stack_rules.h"
#include "estimate/breakdown.h"

namespace willfit {
namespace {

using enum Cause;
using List = Value::List;
using Map = Value::Map;

constexpr size_t most_rows = 8;

struct Site {
  std::string name;
  int64_t count = 0;
  int64_t bytes = 0;
  bool outlives_steps = false;  // and not only layers
};

struct Trial {
  std::string options;
  int64_t least = 0;
};

struct Report {
  size_t index = 0;
  RecordedTrace recorded;
  int32_t moment = 0;  // the failure, or else the peak
  Breakdown alive;
  std::vector<Site> pins;
  std::vector<Site> growing;
  std::vector<Trial> trials;  // as recorded first

  int64_t needed() const { return recorded.allocated[moment]; }
  int64_t capacity() const { return recorded.reserved + recorded.free_bytes; }
};

std::vector<Site> largest(const std::map<std::string, Site>& sites, int64_t least) {
  std::vector<Site> rows;
  for (const auto& [name, site] : sites) {
    if (site.bytes >= least) rows.push_back({name, site.count, site.bytes, site.outlives_steps});
  }
  std::ranges::stable_sort(rows, std::greater(), &Site::bytes);
  rows.resize(std::min(rows.size(), most_rows));
  return rows;
}

// A segment goes back to the driver only when all of it is free. Its largest tensor is blamed for the free rest.
std::vector<Site> find_pins(const Snapshot& snapshot, const Snapshot::Gpu& gpu, int64_t least) {
  std::map<std::string, Site> sites;
  for (const Snapshot::Segment& segment : gpu.segments) {
    int64_t used = 0;
    for (const Snapshot::Block& block : segment.blocks) used = checked_sum(used, block.size);
    if (segment.expandable || used == 0 || used > segment.size / 2) continue;
    Site& site = sites[site_of(snapshot.stacks.at(std::ranges::max(segment.blocks, {}, &Snapshot::Block::size).stack))];
    ++site.count;
    site.bytes = checked_sum(site.bytes, segment.size - used);
  }
  return largest(sites, least);
}

// The round of each allocation. A round ends where memory has fallen by half of its deepest fall.
std::vector<int> rounds_of(const std::vector<int64_t>& allocated) {
  int64_t deepest = 1;
  int64_t top = 0;
  for (const int64_t now : allocated) {
    top = std::max(top, now);
    deepest = std::max(deepest, top - now);
  }
  std::vector<int> rounds;
  int round = 0;
  top = 0;
  for (const int64_t now : allocated) {
    if (top - now > deepest / 2) {
      ++round;
      top = now;
    }
    top = std::max(top, now);
    rounds.push_back(round);
  }
  return rounds;
}

// Sites that leave something behind in round after round, to the last ones.
std::vector<Site> find_growing(const RecordedTrace& recorded, int64_t least) {
  constexpr size_t enough_rounds = 4;
  const std::vector<int> rounds = rounds_of(recorded.allocated);
  const auto& tensors = recorded.trace.allocations();
  std::map<std::string, Site> sites;
  std::map<std::string, std::set<int>> rounds_at;
  std::map<std::string, int> updates_at_first;
  int updates = 0;
  for (int32_t i = recorded.first_recorded; i < recorded.trace.count(); ++i) {
    const Trace::Allocation& tensor = tensors[i];
    if (i > 0 && tensor.phase == Phase::forward && tensors[i - 1].phase != Phase::forward) ++updates;
    if (tensor.freed_before != Trace::never || tensor.label.part == Part::weights) continue;
    const std::string name = recorded.trace.name_of(tensor.label);
    Site& site = sites[name];
    ++site.count;
    site.bytes += tensor.bytes;
    site.outlives_steps = updates - updates_at_first.try_emplace(name, updates).first->second >= 2 ||
                          tensor.label.part == Part::workspace;
    rounds_at[name].insert(rounds[i]);
  }
  std::erase_if(sites, [&](const auto& entry) {
    const std::set<int>& own = rounds_at[entry.first];
    return own.size() < enough_rounds || *own.rbegin() < rounds.back() * 3 / 4 - 1;
  });
  return largest(sites, least);
}

std::vector<Trial> try_options(const Snapshot& snapshot, const RecordedTrace& recorded) {
  std::vector<std::string> unmodelled;
  AllocatorOptions as_recorded = parse_allocator_options(snapshot.allocator_options, snapshot.name, unmodelled);
  as_recorded.expandable_segments = recorded.expandable;
  std::vector<Trial> trials{{"as recorded", least_capacity(recorded, as_recorded)}};
  for (const char* options : {recorded.expandable ? "expandable_segments:False" : "expandable_segments:True",
                              "max_split_size_mb:128", "roundup_power2_divisions:4"}) {
    trials.push_back({options, least_capacity(recorded, parse_allocator_options(options, "", unmodelled))});
  }
  return trials;
}

std::optional<Report> report_on(const Snapshot& snapshot, size_t index) {
  Report report{.index = index, .recorded = read_history(snapshot, snapshot.gpus[index])};
  const RecordedTrace& recorded = report.recorded;
  if (recorded.allocated.empty()) return std::nullopt;
  const auto peak = static_cast<int32_t>(std::ranges::max_element(recorded.allocated) - recorded.allocated.begin());
  report.moment = recorded.failed ? recorded.trace.count() - 1 : peak;
  report.alive = break_down(recorded.trace, report.moment);
  report.pins = find_pins(snapshot, snapshot.gpus[index], report.needed() / 100);
  report.growing = find_growing(recorded, report.needed() / 100);
  // The rest is what one pass saves for backward.
  std::erase_if(report.growing, [](const Site& site) { return !site.outlives_steps; });
  report.trials = try_options(snapshot, recorded);
  return report;
}

List to_list(const std::vector<Site>& sites) {
  List list;
  for (const Site& site : sites)
    list.emplace_back(Map{{"site", site.name}, {"count", site.count}, {"bytes", site.bytes}});
  return list;
}

std::vector<Site> sites_alive(const Report& report) {
  std::map<std::string, Site> sites;
  for (const Breakdown::Group& group : report.alive.groups) {
    sites[group.name].count += group.count;
    sites[group.name].bytes += group.bytes;
  }
  return largest(sites, 0);
}

Value to_value(const Snapshot& snapshot, const Report& report) {
  std::vector<Site> alive = sites_alive(report);
  std::erase_if(alive, [&](const Site& site) { return site.bytes < report.needed() / 200; });
  List trials;
  for (const Trial& trial : report.trials)
    trials.emplace_back(Map{{"options", trial.options}, {"least_bytes", trial.least}});
  return Map{{"file", snapshot.name},
             {"gpu", static_cast<int64_t>(report.index)},
             {"failed", report.recorded.failed},
             {"requested_bytes", report.needed()},
             {"reserved_bytes", report.recorded.reserved},
             {"capacity_bytes", report.recorded.failed ? Value(report.capacity()) : Value()},
             {"alive", to_list(alive)},
             {"pins", to_list(report.pins)},
             {"growing", to_list(report.growing)},
             {"replays", trials}};
}

void weigh_options(const Report& report, Diagnosis& diagnosis) {
  const Trial& best = *std::ranges::min_element(report.trials, {}, &Trial::least);
  const int64_t saved = report.trials.front().least - best.least;
  if (!report.recorded.failed) {
    diagnosis.evidence.push_back(
        text("Replayed, it runs in {} and the CUDA context.", format_bytes(report.trials.front().least)));
    if (saved > best.least / 20) {
      diagnosis.advice.push_back(text("PYTORCH_CUDA_ALLOC_CONF={} would save {}.", best.options, format_bytes(saved)));
    }
  } else if (best.least <= report.capacity() && saved > 0) {
    diagnosis.suspect(fragmentation);
    diagnosis.settled = true;
    diagnosis.evidence.push_back(text("Replayed with {}, the request is served.", best.options));
    diagnosis.advice.push_back(text("Run with PYTORCH_CUDA_ALLOC_CONF={}.", best.options));
  } else {
    diagnosis.evidence.push_back(text(
        "No allocator option would have helped: to get past this request takes {}, and the allocator could have {}. "
        "What the job needs after it is not recorded.",
        format_bytes(best.least), format_bytes(report.capacity())));
  }
}

void blame(const Snapshot& snapshot, const Report& report, Diagnosis& diagnosis) {
  const RecordedTrace& recorded = report.recorded;
  const Trace::Allocation& last = recorded.trace.allocations()[report.moment];
  if (recorded.failed) {
    diagnosis.message = text("out of memory at {}", recorded.trace.name_of(last.label));
    diagnosis.where = text("{}, GPU {}", snapshot.name, report.index);
    diagnosis.failed_bytes = last.requested;
  }
  diagnosis.limit = Limit::gpu;
  diagnosis.phase = last.phase;
  const Part part = report.alive.largest_part();
  const Site top = sites_alive(report).front();
  diagnosis.cause = part == Part::workspace ? unknown : cause_of(part, true);
  diagnosis.settled = part != Part::workspace;
  if (recorded.failed) {
    diagnosis.evidence.push_back(text("The request was for {}. Tensors held {}, and the card had {} free.",
                                      format_bytes(last.requested), format_bytes(report.needed() - last.bytes),
                                      format_bytes(recorded.free_bytes)));
  } else {
    diagnosis.evidence.push_back(
        text("At their peak, tensors on GPU {} come to {}.", report.index, format_bytes(report.needed())));
  }
  const std::string count = top.count == 1 ? "one tensor" : text("{} tensors", with_commas(top.count));
  diagnosis.advice.push_back(
      text("Start at {}, which holds the most: {} in {}.", top.name, format_bytes(top.bytes), count));
  if (!report.growing.empty()) {
    const Site& site = report.growing.front();
    diagnosis.evidence.push_back(text("What {} makes piles up step after step: {} tensors, {}.", site.name,
                                      with_commas(site.count), format_bytes(site.bytes)));
    if (site.bytes > report.needed() / 10) diagnosis.suspect(leak);
    diagnosis.allow({leak});
  }
  weigh_options(report, diagnosis);
  if (mentions(snapshot.stacks.at(recorded.stacks[report.moment]), "parallel_apply.py")) {
    diagnosis.advice.emplace_back("nn.DataParallel splits a batch by rows, not by their size: cap the largest row.");
  }
}

}  // namespace

void explain_snapshot(const Snapshot& snapshot, Diagnosis& diagnosis) {
  std::vector<Report> reports;
  for (size_t i = 0; i < snapshot.gpus.size(); ++i) {
    if (auto report = report_on(snapshot, i)) reports.push_back(std::move(*report));
  }
  if (reports.empty()) {
    diagnosis.evidence.push_back(text("{} holds no tensor and no history.", snapshot.name));
    diagnosis.collect_next.emplace_back("torch.cuda.memory._record_memory_history()  # at the top of the script");
    return;
  }
  std::ranges::stable_sort(reports, std::greater(),
                           [](const Report& one) { return std::pair(one.recorded.failed, one.needed()); });
  // A failure elsewhere, or one that the card's own tensors do not explain, stands.
  const bool is_open = diagnosis.message.empty() ? diagnosis.snapshots.empty() || reports.front().recorded.failed
                                                 : diagnosis.snapshots.empty() && diagnosis.limit == Limit::gpu &&
                                                       diagnosis.cause != other_process && diagnosis.cause != placement;
  if (is_open) {
    if (diagnosis.message.empty()) diagnosis.evidence.clear();
    diagnosis.alternatives.clear();
    blame(snapshot, reports.front(), diagnosis);
  }
  for (const Report& report : reports) diagnosis.snapshots.push_back(to_value(snapshot, report));
}

}  // namespace willfit
