// torch's GradScaler raises "Attempting to unscale FP16 gradients".
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_float16_gradients(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  if (!estimate.reading.job.trains) return;
  if (reading.job.parallelism.as<Fsdp>()) return;  // it has a scaler of its own
  if (reading.job.autocast != DType::float16 || !estimate.outcome.model.trains_float16) return;
  found.push_back({.code = "float16-gradients",
                   .severity = Severity::error,
                   .settings = {reading.names.mixed_precision, reading.names.dtype},
                   .message = "fp16 mixed precision cannot train weights that are themselves float16: the first step "
                              "fails to unscale their gradients.",
                   .fix = text("Set {} to float32, or use bf16.", reading.names.dtype.name)});
}

}  // namespace

const Rule float16_gradients_rule{
    .find = find_float16_gradients,
    .pages = {{.code = "float16-gradients",
               .severities = "error",
               .what = "fp16 mixed precision meets weights that are themselves float16.",
               .why = "torch's gradient scaler refuses to unscale fp16 gradients.",
               .fix = "Load the weights as float32, or use bf16."}},
};

}  // namespace willfit
