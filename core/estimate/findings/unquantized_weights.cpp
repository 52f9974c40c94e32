// Generation needs little beside the weights, so only smaller ones help.
#include "base/text.h"
#include "estimate/findings.h"
#include "frameworks/trainer/habits.h"

namespace willfit {
namespace {

void find_unquantized_weights(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  if (!job.generation || job.loading.quantization || job.architecture.packing || !is_half(job.loading.dtype) ||
      estimate.gpu_verdict == Verdict::fits || estimate.peak.largest_part() != Part::weights) {
    return;
  }
  Quantization packed = trainer_habits(reading.stack, job.architecture.type).quantization;
  packed.compute_dtype = job.loading.dtype;
  Job changed = job;
  changed.loading.quantization = packed;
  changed.loading.place = Loading::Place::card;
  changed.loading.warm_up = trainer_habits(reading.stack, job.architecture.type).warm_up;
  found.push_back({.code = "unquantized-weights",
                   .severity = Severity::warning,
                   .settings = {reading.names.quantization},
                   .message = text("In {} the weights alone take {}.", name_of(job.loading.dtype),
                                   format_bytes(estimate.outcome.model.weight_bytes)),
                   .fix = text("Set load_in_4bit to true and bnb_4bit_compute_dtype to {}: {}. Or check a GGUF of it "
                               "under llama.cpp or Ollama, which "
                               "can leave layers in RAM.",
                               name_of(job.loading.dtype), estimate.describe_change(changed))});
}

}  // namespace

const Rule unquantized_weights_rule{
    .find = find_unquantized_weights,
    .pages = {{.code = "unquantized-weights",
               .severities = "warning",
               .what = "A model's 16-bit weights are too large for the card.",
               .why = "Generation needs little beside them, so shorter prompts do not help.",
               .fix = "Load it in 4 bits, or run a GGUF of it."}},
};

}  // namespace willfit
