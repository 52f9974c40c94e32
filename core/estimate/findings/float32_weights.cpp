// `bf16` only turns autocast on. With no dtype, many releases load a 16-bit checkpoint as fp32.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_float32_weights(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  const bool by_default = reading.names.dtype.where.empty();
  if (job.loading.dtype != DType::float32 || !by_default || !is_half(job.architecture.checkpoint_dtype)) return;

  if (job.parallelism.as<Zero>() && job.mixed_dtype()) return;  // DeepSpeed casts them
  Job changed = job;
  changed.loading.dtype = reading.gpu.compute_capability >= 80 ? DType::bfloat16 : DType::float16;
  if (job.trains && !job.lora && changed.loading.dtype == DType::float16) return;  // fp16 weights cannot be trained
  if (changed.loading.quantization) changed.loading.quantization->compute_dtype = changed.loading.dtype;
  const bool fits = estimate.gpu_verdict == Verdict::fits;
  found.push_back(
      {.code = "float32-weights",
       .severity = fits ? Severity::note : Severity::warning,
       .settings = {reading.names.dtype},
       .message = text("With no {}, the {} checkpoint is loaded as float32. Mixed precision does not change that.",
                       reading.names.dtype.name, name_of(job.architecture.checkpoint_dtype)),
       .fix = text("Set {} to {}{}.{}", reading.names.dtype.name, name_of(changed.loading.dtype),
                   fits ? " to save memory" : ": " + estimate.describe_change(changed),
                   job.lora || !job.trains ? "" : " Updates are then made in 16 bits too.")});
}

}  // namespace

const Rule float32_weights_rule{
    .find = find_float32_weights,
    .pages = {{.code = "float32-weights",
               .severities = "warning, note",
               .what = "With no dtype, a 16-bit checkpoint loads as fp32.",
               .why = "That is the default of transformers 4 and of TRL from 0.27. bf16 only turns autocast on.",
               .fix = "Set the dtype."}},
};

}  // namespace willfit
