#include <algorithm>

#include "base/text.h"
#include "estimate/findings.h"
#include "estimate/host_use.h"

namespace willfit {
namespace {

// The need of the job with other loaders, and its verdict where the node's RAM is known.
std::string outcome_with(const Estimate& estimate, const Loaders& loaders) {
  Job changed = estimate.reading.job;
  changed.loaders = loaders;
  const Need need = find_host_need(changed, estimate.outcome.host);
  constexpr std::array endings{" and fits", ", which is tight", ", which is still too much"};
  const int64_t capacity = estimate.reading.host_ram;
  return text("about {}{}", format_bytes(need.best),
              capacity > 0 ? endings.at(static_cast<size_t>(need.on(capacity))) : "");
}

// The most workers at which the best estimate is within the node's RAM, if that is fewer than the job has.
std::string fewer_workers(const Estimate& estimate) {
  if (estimate.host_need.best <= estimate.reading.host_ram || estimate.reading.host_ram == 0) return "";
  Job job = estimate.reading.job;
  while (job.loaders.workers-- > 0) {
    if (host_peak(job, estimate.outcome.host).total() > estimate.reading.host_ram) continue;
    return text(" Or set {} to {}: a node then needs {}.", estimate.reading.names.workers.name, job.loaders.workers,
                outcome_with(estimate, job.loaders));
  }
  return "";
}

Finding spawned_workers(const Estimate& estimate, bool is_cause) {
  const Reading& reading = estimate.reading;
  const Loaders& loaders = reading.job.loaders;
  const int64_t copy = pickled_bytes(loaders, Guess::best);
  const int64_t epochs = loaders.corpus->at(Guess::best).splits[0].epochs;
  Loaders forked = loaders;
  forked.start = StartMethod::fork;
  return {.code = "spawned-workers",
          .severity = is_cause ? Severity::warning : Severity::note,
          .settings = {reading.names.workers},
          .message = text("Data workers are spawned, so each gets its own copy of the sample indices: {}{}. With {} "
                          "workers in each of {} ranks that is {} on a node, and {} more while they start.",
                          format_bytes(copy), epochs > 1 ? text(" for {} epochs", with_commas(epochs)) : "",
                          loaders.workers, loaders.ranks, format_bytes(copy * loaders.workers * loaders.ranks),
                          format_bytes(copy * loaders.ranks)),
          .fix = text("Forked workers share one copy, so with all {} a node needs {}. {}{} More nodes, more model "
                      "parallelism and a larger /dev/shm do not help.",
                      loaders.workers, outcome_with(estimate, forked), reading.way_to_fork, fewer_workers(estimate))};
}

Finding filled_by(const Estimate& estimate, LoaderPart part, int64_t bytes) {
  const Reading::Names& names = estimate.reading.names;
  const Loaders& loaders = estimate.reading.job.loaders;
  const std::string size = format_bytes(bytes);
  Finding finding{.code = "loader-ram", .severity = Severity::warning, .settings = {names.workers}};
  if (part == LoaderPart::file_cache && loaders.file_cache) {
    finding.settings = {{loaders.file_cache->setting, loaders.file_cache->where}};
    finding.message = text("The bucket's file cache lies in RAM, and may grow to {}.", size);
    finding.fix = text("Limit it with {}, or put it on a local disk.", loaders.file_cache->setting);
  } else if (part == LoaderPart::indices || part == LoaderPart::index_building) {
    finding.message = text("Megatron's sample indices may take {} in the ranks of a node.", size);
    const Indices& training = loaders.corpus->at(Guess::best).splits[0];
    finding.fix = text(
        "Build them beforehand, into a cache folder: a run that finds them saves about {}. Several "
        "smaller files take less to build than one large one. Each rank with a loader keeps up to {} "
        "regardless.",
        format_bytes(training.cached + training.building), format_bytes(training.own));
  } else if (part == LoaderPart::workers) {
    finding.message = text("The node's {} data workers may take {}.", count_workers(loaders), size);
    if (loaders.sample_bytes > 16 * MiB) {
      finding.message +=
          text(" Each keeps {} of attention masks, one for every file.", format_bytes(loaders.sample_bytes));
    }
    finding.fix = text(
        "{}{}", loaders.sample_bytes > 16 * MiB ? "Stop the loader from making attention masks." : "Use fewer workers.",
        fewer_workers(estimate));
  } else {
    finding.message = text("Each of {} data workers keeps {} batches ready, which may take {} on a node.",
                           count_workers(loaders), loaders.prefetch, size);
    finding.fix = "Use fewer workers or smaller batches.";
    if (loaders.prefetch > 2) {
      finding.message += " The queues fill if an epoch is that long and the workers outrun the training.";
      Loaders shallow = loaders;
      shallow.prefetch = 2;
      finding.settings.insert(finding.settings.begin(), names.prefetch);
      finding.fix = text("Set {} to 2, with {} at {}: a node then needs {}.", names.prefetch.name, names.workers.name,
                         loaders.workers, outcome_with(estimate, shallow));
    }
    finding.fix += fewer_workers(estimate);
  }
  return finding;
}

void find_loader_ram(const Estimate& estimate, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  // A tight job runs out only at the high end, which other parts may fill.
  const bool only_at_high_end = estimate.host_need.best <= estimate.reading.host_ram;
  const HostMoment peak = host_peak(job, estimate.outcome.host, only_at_high_end ? Guess::high : Guess::best);
  const auto* largest = std::ranges::max_element(peak.loaders.parts);
  const auto part = static_cast<LoaderPart>(largest - peak.loaders.parts.begin());
  const bool is_cause = estimate.host_verdict != Verdict::fits && peak.loaders.total() > peak.tensors &&
                        peak.loaders.total() > peak.processes;
  const bool by_copies = job.loaders.copies_data_set() &&
                         2 * peak.loaders[LoaderPart::index_copies] + peak.loaders[LoaderPart::pickling] >= *largest &&
                         pickled_bytes(job.loaders, Guess::best) > 0;
  if (is_cause && !by_copies) found.push_back(filled_by(estimate, part, *largest));
  if ((is_cause && by_copies) || (job.loaders.workers > 0 && pickled_bytes(job.loaders, Guess::best) >= GiB)) {
    found.push_back(spawned_workers(estimate, is_cause && by_copies));
  }
}

}  // namespace

const Rule loader_ram_rule{
    .find = find_loader_ram,
    .pages =
        {{.code = "loader-ram",
          .severities = "warning",
          .what = "The data loaders fill a node's RAM, or may.",
          .why =
              "Every worker of every rank keeps batches ready, and they are pinned in blocks rounded up to a power of "
              "two. Axolotl prefetches 256 for each worker by default. Megatron's ranks hold indices, and a bucket's "
              "file cache may lie in RAM.",
          .fix = "As the message says, by the largest part."},
         {.code = "spawned-workers",
          .severities = "warning, note",
          .what = "Each data worker gets its own copy of Megatron's sample indices.",
          .why =
              "A spawned worker receives the data set as a pickle, and numpy pickles a mapped array by value. NeMo 1's "
              "entry script forces spawn, and gives every rank a loader. The indices grow with the data's tokens and "
              "with the samples of the run, and not with the model.",
          .fix = "Start the workers with fork, or move to NeMo 2, which reaches Kubernetes through SkyPilot. Else use "
                 "fewer "
                 "workers."}},
};

}  // namespace willfit
