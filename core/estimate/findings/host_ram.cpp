#include <algorithm>

#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

// What fills the host at its peak, and what would relieve it.
std::pair<std::string, std::string> explain(const Job& job, const HostPeaks& peaks) {
  const int64_t ranks = job.parallelism.ranks_on_node;
  const auto* zero = job.parallelism.as<Zero>();
  const bool offloads = (zero && (zero->offloads_optimizer || zero->offloads_parameters)) ||
                        (job.parallelism.as<Fsdp>() && job.parallelism.as<Fsdp>()->offloads);
  if (peaks.phase == Phase::merge)
    return {"Merging holds the whole model in RAM", "Merge on the card, or on a larger machine."};
  if (peaks.phase == Phase::resume)
    return {"Resuming reads the optimizer's state into RAM", "Resume from the weights alone."};
  if (peaks.phase == Phase::save) {
    return {"Saving gathers the whole model in RAM, after training",
            zero ? "Under stage 3, turn stage3_gather_16bit_weights_on_model_save off and convert the shards later."
                 : "Under FSDP use SHARDED_STATE_DICT. save_only_model leaves out the optimizer."};
  }
  if (job.new_tokens() > 0 && job.turns && peaks.pinned > 0) {
    return {"What waits for its turn lies in RAM, much of it pinned, which rounds sizes up",
            "Offload less, or add nodes."};
  }
  if (offloads) {
    return {"Offloaded state lies in RAM",
            peaks.pinned > 0
                ? text("{} of it is pinned, which rounds sizes up. Turn pin_memory off, offload less, or add nodes.",
                       format_bytes(peaks.pinned))
                : "Offload less, or add nodes."};
  }
  if (peaks.phase != Phase::load) return {"Offloaded activations lie in pinned RAM", "Use a smaller micro batch."};
  return {ranks > 1 ? text("Each of the {} ranks loads the model into RAM", ranks) : "The model is loaded into RAM",
          "Load it in the checkpoint's own dtype. FSDP's cpu_ram_efficient_loading and ZeRO-3 load it only once."};
}

void find_host_ram(const Estimate& estimate, std::vector<Finding>& found) {
  if (estimate.host_verdict == Verdict::fits) return;
  if (std::ranges::count(estimate.reading.findings, "host-ram", &Finding::code) > 0) return;  // an engine's own
  if (std::ranges::any_of(found, [](const Finding& other) {
        return other.severity == Severity::warning && has_word("loader-ram spawned-workers", other.code);
      })) {
    return;
  }
  const auto [cause, fix] =
      estimate.reading.server
          ? std::pair<std::string, std::string>("Swap space and offloaded weights lie in pinned RAM, for every worker",
                                                "Lower them.")
          : explain(estimate.reading.job, estimate.outcome.host);
  const Reading::Names& names = estimate.reading.names;
  found.push_back({.code = "host-ram",
                   .severity = Severity::warning,
                   .settings = {names.sharding.name.empty() ? names.dtype : names.sharding},
                   .message = text("{}: {} on a node.", cause, format_bytes(estimate.outcome.host.bytes)),
                   .fix = fix});
}

}  // namespace

const Rule host_ram_rule{
    .find = find_host_ram,
    .pages = {{.code = "host-ram",
               .severities = "warning",
               .what = "A node's RAM runs out, or nearly.",
               .why = "Every rank may load the model, offloaded state lives there, and saving gathers a whole model. "
                      "The kernel "
                      "kills the process with no Python error.",
               .fix = "As the message says, by the phase of the peak."}},
};

}  // namespace willfit
