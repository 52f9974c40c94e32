// transformers 5 fuses the experts into bare parameters, and replace_with_bnb_linear converts only Linear modules.
#include <algorithm>
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_unquantized_experts(const Estimate& estimate, std::vector<Finding>& found) {
  const Job& job = estimate.reading.job;
  const Architecture::Experts& experts = job.architecture.experts;
  if (!job.loading.quantization || !has_fused_experts(job.architecture, job.code)) return;

  if (job.loading.quantization->covers_fused_experts) return;
  const int64_t width = experts.latent > 0 ? experts.latent : job.architecture.hidden;
  const int64_t weights = (experts.has_gate ? 3 : 2) * width * experts.intermediate * experts.count *
                          std::ranges::count(experts.in_layer, true);
  const DType dtype = job.loading.upcast == Upcast::all_unquantized ? DType::float32 : job.loading.dtype;
  const Named& setting = estimate.reading.names.quantization;
  found.push_back(
      {.code = "unquantized-experts",
       .severity = Severity::warning,
       .settings = {setting},
       .message =
           text("{}{} leaves the experts in {}: {}, and {}% of the model's parameters.",
                experts.always_fused ? "" : "From transformers 5, ", setting.name, name_of(dtype),
                format_bytes(weights * size_of(dtype)), weights / ceil_div(estimate.outcome.model.parameters, 100)),
       .fix = estimate.reading.framework == "axolotl" ? "Set quantize_moe_experts to true, from Axolotl 0.15."
              : experts.always_fused
                  ? "No release of transformers quantises this model's experts with bitsandbytes. Shard or offload "
                    "them instead."
                  : "transformers 4.57 quantises them. See what that needs with --with transformers==4.57.6."});
}

}  // namespace

const Rule unquantized_experts_rule{
    .find = find_unquantized_experts,
    .pages = {{.code = "unquantized-experts",
               .severities = "warning",
               .what = "bitsandbytes leaves the experts unquantised.",
               .why = "It converts only Linear modules, and from transformers 5 fused experts are not those.",
               .fix = "Use transformers 4.57, or Axolotl's quantize_moe_experts."}},
};

}  // namespace willfit
