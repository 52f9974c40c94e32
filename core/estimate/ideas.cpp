#include "estimate/ideas.h"

#include <algorithm>

#include "base/text.h"
#include "estimate/estimate.h"

namespace willfit {
namespace {

int64_t count_errors(const Reading& reading) {
  return std::ssize(reading.refused) + std::ranges::count(reading.findings, Severity::error, &Finding::severity);
}

}  // namespace

Ideas try_ideas(const Estimate& estimate, const Request& request, Sources& sources) {
  Ideas ideas;
  const Reading& reading = estimate.reading;
  const int64_t per_row =
      estimate.peak[Part::activations] + estimate.peak[Part::attention] + estimate.peak[Part::logits];
  if (reading.job.parallelism.ranks > 1 && per_row > reading.gpu.capacity) {
    ideas.not_enough.emplace_back(
        "more GPUs, another ZeRO stage, FSDP, optimizer offload: none of them splits activations");
  }
  if (reading.job.parallelism.as<DeviceMap>()) return ideas;

  for (const Idea& idea : reading.ideas) {
    Request changed = request;
    changed.set.insert(changed.set.end(), idea.changes.begin(), idea.changes.end());
    const Reading then = read_job(changed, sources);
    if (count_errors(then) > count_errors(reading)) {
      ideas.crashing.push_back(idea.label);
    } else if (const Need need = find_need_quickly(then.job, then.gpu, doubt_of(weakest_basis(then)));
               need.on(then.gpu) == Verdict::oom) {
      ideas.not_enough.push_back(text("{} -> {}", idea.label, format_bytes(need.best)));
    }
  }
  return ideas;
}

}  // namespace willfit
