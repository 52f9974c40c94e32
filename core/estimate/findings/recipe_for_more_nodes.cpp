// A recipe that was cut down to one copy of the model, where the distributed optimizer has nobody to share with.
// NeMo's reader reports the same where the recipe still names its nodes.
#include <algorithm>

#include "base/text.h"
#include "estimate/findings.h"
#include "megatron/options.h"

namespace willfit {
namespace {

constexpr int64_t many_micro_batches = 256;

void find_recipe_for_more_nodes(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  if (!job.megatron || estimate.gpu_verdict == Verdict::fits || job.accumulation < many_micro_batches) return;
  const megatron::Degrees& degrees = job.megatron->degrees;
  if (degrees.data * degrees.context > 1 || job.megatron->update.kind == megatron::Update::Kind::whole) return;
  if (std::ranges::count(reading.findings, "recipe-for-more-nodes", &Finding::code) > 0) return;
  const bool recomputes = job.megatron->recompute.layers == megatron::Recompute::Layers::uniform;
  found.push_back(
      {.code = "recipe-for-more-nodes",
       .severity = Severity::warning,
       .settings = {reading.names.sharding},
       .message = text("A step of {} micro batches in a row suggests a recipe for more nodes. These {} GPUs hold just "
                       "one copy of the model, so the distributed optimizer has no other rank to share its state with.",
                       with_commas(job.accumulation), degrees.ranks()),
       .fix = text("Twice the nodes halve that state on each GPU.{}",
                   recomputes ? "" : " On these nodes, recompute activations.")});
}

}  // namespace

const Rule recipe_for_more_nodes_rule{
    .find = find_recipe_for_more_nodes,
    .pages =
        {{.code = "recipe-for-more-nodes",
          .severities = "warning",
          .what = "A Megatron recipe runs on fewer nodes than it was written for.",
          .why =
              "Only data-parallel ranks share out the optimizer's state. The model's own degrees stay as they are, so "
              "fewer nodes leave more of that state on each GPU, up to all of it.",
          .fix = "Add nodes, or recompute activations."}},
};

}  // namespace willfit
