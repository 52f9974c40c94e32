#pragma once

#include <optional>

#include "loops/load.h"

namespace willfit {

// How many requests of one length an engine's pool holds at once.
struct HeldRequests {
  int64_t tokens = 0;
  int64_t count = 0;
};

// As an inference engine would print them.
struct EngineFigures {
  int64_t kv_tokens = 0;
  std::optional<int64_t> gpu_layers;
  int64_t least_share = 0;  // of the card, at which an engine beside a trainer starts
  std::vector<HeldRequests> requests = {};
};

struct Outcome {
  ModelSummary model;
  Peaks peaks;
  int64_t device_peak = 0;          // reserved bytes and the CUDA context
  int64_t resident = 0;             // allocated before the first step
  std::vector<int64_t> card_peaks;  // of each card under a device map: allocated bytes and the CUDA context
  HostPeaks host;
  std::optional<Failure> failure;
  std::optional<EngineFigures> engine;
  Role::Kind peak_role = Role::Kind::actor;  // where roles take turns
  Work micro_batch;                          // forward and backward
  Work update;
};

struct RunOptions {
  Trace* trace = nullptr;
  // Repeated work runs only until it takes no new memory. Tests turn this off, and give the number of steps.
  bool folds = true;
  int64_t steps = 0;
};

// The whole run: loading, resuming, optimizer steps, evaluation, saving and merging.
Outcome train(const Job& job, Device& device, const RunOptions& options = {});

// Only builds the model.
ModelSummary summarize_model(const Job& job);

}  // namespace willfit
