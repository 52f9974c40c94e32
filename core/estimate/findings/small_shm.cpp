#include <algorithm>
#include <bit>

#include "base/text.h"
#include "estimate/findings.h"
#include "host/loader_memory.h"

namespace willfit {
namespace {

void find_small_shm(const Estimate& estimate, std::vector<Finding>& found) {
  if (estimate.shm_verdict == Verdict::fits) return;
  const Reading& reading = estimate.reading;
  const Loaders& loaders = reading.job.loaders;
  const int64_t batches = settled_memory(loaders, Guess::high)[LoaderPart::shared_batches];
  const uint64_t enough = std::bit_ceil<uint64_t>(ceil_div(estimate.shm_need.high, GiB));
  Finding finding{.code = "small-shm",
                  .severity = Severity::warning,
                  .message = text("/dev/shm has {}.", format_bytes(reading.shm)),
                  .fix = text("Give it {0} GiB: --shm-size={0}g for docker run, or in Kubernetes an emptyDir with "
                              "medium: Memory at /dev/shm.",
                              enough)};
  if (!reading.shm_where.empty()) finding.settings.push_back({"/dev/shm", reading.shm_where});
  if (batches > reading.shm / 2) {
    finding.settings.push_back(reading.names.workers);
    finding.message += text(
        " Data workers hand their batches over in it, {} at a time on a node: up to {}. One that "
        "finds it full dies of a bus error.",
        with_commas(count_workers(loaders) * loaders.prefetch), format_bytes(batches));
    finding.fix += text(" With {} at 0, batches do not pass through it.", reading.names.workers.name);
  }
  if (reading.job.parallelism.ranks_on_node > 1) {
    finding.message += text(" NCCL {}keeps buffers there for the node's {} ranks, and stops if they do not fit.",
                            batches > reading.shm / 2 ? "also " : "", reading.job.parallelism.ranks_on_node);
  }
  found.push_back(finding);
}

}  // namespace

const Rule small_shm_rule{
    .find = find_small_shm,
    .pages =
        {{.code = "small-shm",
          .severities = "warning",
          .what = "/dev/shm is too small for the data workers' batches or NCCL's buffers, or may be.",
          .why =
              "A container gets 64 MiB unless it asks for more. A worker that finds it full dies of a bus error, and "
              "NCCL fails to create a segment. Its size is only a cap: what is not used takes no RAM.",
          .fix = "Enlarge it with --shm-size, or with an emptyDir whose medium is Memory."}},
};

}  // namespace willfit
