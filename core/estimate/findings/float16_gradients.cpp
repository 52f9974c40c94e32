// torch's GradScaler raises "Attempting to unscale FP16 gradients".
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {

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

}  // namespace willfit
