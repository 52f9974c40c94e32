#include "estimate/host_answer.h"

#include "base/text.h"
#include "estimate/host_use.h"

namespace willfit {
namespace {

using Map = Value::Map;

Map judged(int64_t capacity, const Need& need) {
  return {{"capacity_bytes", capacity > 0 ? Value(capacity) : Value()},
          {"peak_bytes", need.best},
          {"low_bytes", need.low},
          {"high_bytes", need.high}};
}

std::string describe(const Loaders& loaders, LoaderPart part) {
  const auto by_rank = [&](int64_t count, std::string_view what) {
    return text("{} {} x {} {}", loaders.ranks, loaders.ranks == 1 ? "rank" : "ranks", with_commas(count), what);
  };
  switch (part) {
    case LoaderPart::workers:
      return loaders.workers > 0 ? text("{} processes", count_workers(loaders)) : "the ranks make their own samples";
    case LoaderPart::index_copies:
      return text("{} x {}{}", by_rank(loaders.workers, "workers"), format_bytes(pickled_bytes(loaders, Guess::best)),
                  loaders.evaluation_batch.empty() ? "" : ", and validation's");
    case LoaderPart::indices: return "in the ranks, on a first run";
    case LoaderPart::pickling: return "one more copy in each rank";
    case LoaderPart::index_building: return "for the largest file";
    case LoaderPart::shared_batches: return "in /dev/shm";
    case LoaderPart::pinned_batches:
      return by_rank(loaders.workers * loaders.prefetch + loaders.batches_in_hand, "batches");
    case LoaderPart::file_cache: return "of the bucket, on a tmpfs";
  }
  return {};
}

Map parts_at(const HostMoment& peak, const HostPeaks& tensors) {
  Map parts{{"processes", peak.processes}};
  // Tensors are known part by part only where they themselves peak.
  const bool itemized = peak.tensors == tensors.bytes;
  for (size_t i = 0; i < part_names.size() && itemized; ++i) {
    if (tensors.parts[i] > 0) parts.push_back({part_names[i], tensors.parts[i]});
  }
  if (!itemized && peak.tensors > 0) parts.push_back({"tensors", peak.tensors});
  for (size_t i = 0; i < loader_part_names.size(); ++i) {
    if (peak.loaders.parts[i] > 0) parts.push_back({loader_part_names[i], peak.loaders.parts[i]});
  }
  return parts;
}

Value loaders_answer(const Loaders& loaders) {
  if (loaders.ranks == 0) return {};
  constexpr std::array methods{"fork", "spawn", "forkserver"};
  return Map{{"ranks", loaders.ranks},
             {"workers", count_workers(loaders)},
             {"start_method", methods.at(static_cast<size_t>(loaders.start))},
             {"worker_bytes", worker_cost(loaders, Guess::best)}};
}

}  // namespace

Map host_answer(const Estimate& estimate) {
  const Job& job = estimate.reading.job;
  const HostPeaks& tensors = estimate.outcome.host;
  const int64_t capacity = estimate.reading.host_ram;
  HostMoment peak = host_peak(job, tensors);
  const int64_t engine_processes = estimate.host_need.best - peak.total();  // an engine may state its own need
  peak.processes += engine_processes;

  Map phases;
  Value failing_phase;
  for (const HostMoment& moment : host_moments(job, tensors, Guess::best)) {
    const int64_t total = moment.total() + engine_processes;
    phases.push_back({std::string(moment.phase), total});
    if (failing_phase.is_null() && capacity > 0 && total > capacity) failing_phase = moment.phase;
  }
  Map notes;
  for (size_t i = 0; i < loader_part_names.size(); ++i) {
    if (peak.loaders.parts[i] == 0) continue;
    notes.push_back({loader_part_names[i], describe(job.loaders, static_cast<LoaderPart>(i))});
  }
  const int64_t pinned = peak.tensors == tensors.bytes ? tensors.pinned : std::min(tensors.pinned, peak.tensors);
  Map answer = judged(capacity, estimate.host_need);
  answer.insert(answer.end(), {{"pinned_bytes", pinned + peak.loaders[LoaderPart::pinned_batches]},
                               {"page_cache_bytes", page_cache_bytes(job.loaders)},
                               {"peak_phase", peak.phase},
                               {"failing_phase", failing_phase},
                               {"phases", phases},
                               {"parts", parts_at(peak, tensors)},
                               {"part_notes", notes},
                               {"loaders", loaders_answer(job.loaders)}});
  return answer;
}

Map shm_answer(const Estimate& estimate) {
  Map parts;
  if (estimate.shm_need.best > 0) parts.push_back({"shared_batches", estimate.shm_need.best});
  Map answer = judged(estimate.reading.shm, estimate.shm_need);
  answer.push_back({"parts", parts});
  return answer;
}

}  // namespace willfit
