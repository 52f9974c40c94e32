#pragma once

#include <optional>

#include "loops/job.h"

namespace willfit {

// The model as it is trained.
struct ModelSummary {
  int64_t parameters = 0;  // adapters included
  int64_t trained_parameters = 0;
  int64_t weight_bytes = 0;
  bool trains_float16 = false;
  LoraCoverage lora;
};

struct Outcome {
  ModelSummary model;
  Peaks peaks;
  int64_t device_peak = 0;  // reserved bytes and the CUDA context
  std::optional<Failure> failure;
  Work micro_batch;  // forward and backward
  Work update;
};

struct RunOptions {
  Trace* trace = nullptr;
  // Repeated work runs only until it takes no new memory. Tests turn this off, and give the number of steps.
  bool folds = true;
  int64_t steps = 0;
};

// The whole run: loading, optimizer steps, evaluation and saving.
Outcome train(const Job& job, Device& device, const RunOptions& options = {});

// Only builds the model.
ModelSummary summarize_model(const Job& job);

}  // namespace willfit
