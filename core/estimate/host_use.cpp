#include "estimate/host_use.h"

#include <algorithm>

#include "estimate/evidence.h"
#include "estimate/need.h"

namespace willfit {
namespace {

// Importing torch, transformers, PEFT, TRL and datasets takes 0.41 to 0.47 GiB of private memory (docs/host.md).
// CUDA's libraries and the data come on top, and were not measured: the upper figure is a judgement.
constexpr std::array process_gib{0.41, 0.47, 3.0};

// NCCL's segments are 6 to 10 MB each, and how many it makes depends on the links. Four cards are reported to fail
// in 64 MiB, and eight to run in 1 GiB (docs/host.md), so this is a judgement between the two.
constexpr int64_t most_nccl_shm_a_rank = 64 * MiB;

bool has_loaders(Phase phase) { return phase > Phase::resume && phase != Phase::merge; }

int64_t with_doubt(int64_t bytes, Guess guess) {
  const auto doubt = static_cast<int64_t>(static_cast<double>(bytes) * doubt_of(Basis::source));
  return bytes + (static_cast<int64_t>(guess) - 1) * doubt;
}

// Forked workers keep the old pages of whatever their rank rewrites, such as offloaded state that is not pinned.
// How much of it exists when they are forked differs between epochs and releases.
int64_t rewritten_after_fork(const Job& job, const HostPeaks& tensors) {
  if (job.loaders.workers == 0 || job.loaders.start != StartMethod::fork) return 0;
  return std::max<int64_t>(tensors.phases[static_cast<size_t>(Phase::optimizer)].value_or(0) - tensors.pinned, 0);
}

}  // namespace

std::vector<HostMoment> host_moments(const Job& job, const HostPeaks& tensors, Guess guess) {
  const int64_t processes = job.parallelism.ranks_on_node * (job.turns ? job.turns->count_processes() : 1) *
                            from_gib(process_gib.at(static_cast<size_t>(guess)));
  const auto tensors_in = [&](Phase phase) {
    const int64_t bytes = tensors.phases[static_cast<size_t>(phase)].value_or(0);
    return with_doubt(phase == tensors.phase ? std::max(bytes, tensors.bytes) : bytes, guess);
  };
  LoaderMemory settled = settled_memory(job.loaders, guess);
  if (guess == Guess::high) settled[LoaderPart::workers] += rewritten_after_fork(job, tensors);

  std::vector<HostMoment> moments;
  for (size_t i = 0; i < phase_names.size(); ++i) {
    const auto phase = static_cast<Phase>(i);
    if (tensors.phases[i] || phase == tensors.phase) {
      moments.push_back({phase_names[i], tensors_in(phase), processes, has_loaders(phase) ? settled : LoaderMemory{}});
    }
    if (phase == Phase::resume && (job.loaders.corpus || job.loaders.file_cache || job.loaders.workers > 0)) {
      moments.push_back({"data", tensors_in(Phase::forward), processes, starting_memory(job.loaders, guess)});
    }
  }
  return moments;
}

HostMoment host_peak(const Job& job, const HostPeaks& tensors, Guess guess) {
  const std::vector<HostMoment> moments = host_moments(job, tensors, guess);
  const HostMoment highest = std::ranges::max(moments, {}, &HostMoment::total);
  // Of phases that are as high, the one whose tensors are known part by part.
  const auto own = std::ranges::find(moments, name_of(tensors.phase), &HostMoment::phase);
  return highest.phase != "data" && own->total() == highest.total() ? *own : highest;
}

Need find_host_need(const Job& job, const HostPeaks& tensors) {
  const auto total = [&](Guess guess) { return host_peak(job, tensors, guess).total(); };
  // A smaller corpus may need a second epoch of indices, so the ends can change places.
  const std::array totals{total(Guess::low), total(Guess::best), total(Guess::high)};
  return {.low = std::ranges::min(totals), .best = totals[1], .high = std::ranges::max(totals)};
}

Need find_shm_need(const Job& job) {
  const auto batches = [&](Guess guess) { return settled_memory(job.loaders, guess)[LoaderPart::shared_batches]; };
  const int64_t ranks = job.parallelism.ranks_on_node;
  return {.low = batches(Guess::low),
          .best = batches(Guess::best),
          .high = batches(Guess::high) + (ranks > 1 ? ranks * most_nccl_shm_a_rank : 0)};
}

}  // namespace willfit
