// Trainer refuses a quantised model that has no adapters.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_frozen_quantized_model(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  if (!reading.job.loading.is_quantized() || reading.job.lora || !reading.job.trains) return;
  found.push_back(
      {.code = "frozen-quantized-model",
       .severity = Severity::error,
       .settings = {reading.names.quantization, reading.names.lora},
       .message = "Quantised weights cannot be trained, and Trainer refuses a model that has nothing on top of them.",
       .fix = text("Turn LoRA on with {}.", reading.names.lora.name)});
}

}  // namespace

const Rule frozen_quantized_model_rule{
    .find = find_frozen_quantized_model,
    .pages = {{.code = "frozen-quantized-model",
               .severities = "error",
               .what = "A quantised model has no adapters to train.",
               .why = "Packed weights take no gradients, and Trainer refuses such a model.",
               .fix = "Turn LoRA on."}},
};

}  // namespace willfit
