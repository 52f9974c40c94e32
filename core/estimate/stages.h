// What a report says of a Megatron job.
#pragma once

#include <string>
#include <vector>

#include "frameworks/reading.h"
#include "loops/pretrain.h"
#include "megatron/options.h"

namespace willfit {

// The first of a run of pipeline stages, on the given card.
struct StageUse {
  megatron::StageRun run;
  int64_t allocated = 0;
  int64_t resident = 0;  // of those: weights, gradients and the optimizer's state
};

// Simulates each distinct stage, and makes the fullest the job's.
std::vector<StageUse> watch_fullest_stage(Job& job, const Gpu& gpu);

std::string describe_degrees(const megatron::Degrees& degrees);
std::string describe_megatron(const Job& job);
std::string describe_megatron_part(const Job& job, const ModelSummary& model, Part part);

// For the table of evidence.
std::vector<std::string> megatron_paths(const Job& job);

}  // namespace willfit
