#include <array>

#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

// A release that users report to take more memory than its source explains.
struct Fault {
  std::string_view package;
  Version since;
  Version until;
  bool (*meets)(const Job&);
  std::string_view report;
  std::string_view source;
  std::string_view fix;
};

bool shards_or_offloads(const Job& job) {
  const auto* zero = job.parallelism.as<Zero>();
  return zero && (zero->stage == 3 || zero->offloads_optimizer);
}

bool is_zero3(const Job& job) { return job.parallelism.as<Zero>() && job.parallelism.as<Zero>()->stage == 3; }

constexpr std::array faults{
    Fault{.package = "deepspeed",
          .since = {0, 16, 0},
          .until = {0, 16, 1},
          .meets = is_zero3,
          .report = "is reported to have a memory fault in ZeRO-3's handling of parameters",
          .source = "github.com/Open-Reasoner-Zero/Open-Reasoner-Zero/issues/13",
          .fix = "Use another release. Its reporters say that later ones mend it."},
    Fault{.package = "deepspeed",
          .since = {0, 16, 4},
          .until = {0, 16, 5},
          .meets = shards_or_offloads,
          .report = "ran out of memory on a 70B job with Adam offloaded that 0.15.0 could train",
          .source = "github.com/deepspeedai/DeepSpeed/issues/7116",
          .fix = "Use 0.15. The report names no later release that mends it."},
};

void find_known_memory_fault(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  for (const Fault& fault : faults) {
    if (!fault.meets(reading.job)) continue;
    const Version version = reading.stack[fault.package].version;
    if (version < fault.since || version >= fault.until) continue;
    found.push_back({.code = "known-memory-fault",
                     .severity = Severity::warning,
                     .settings = {reading.names.sharding},
                     .message = text("{} {} {} ({}). The job may need more than the range says.", fault.package,
                                     version.str(), fault.report, fault.source),
                     .fix = std::string(fault.fix)});
  }
}

}  // namespace

const Rule known_memory_fault_rule{
    .find = find_known_memory_fault,
    .pages = {{.code = "known-memory-fault",
               .severities = "warning",
               .what = "Users report that this release takes more memory than its source explains.",
               .why = "No one has bounded the excess, so the verdict is tight at best.",
               .fix = "Use the release that the message names."}},
};

}  // namespace willfit
