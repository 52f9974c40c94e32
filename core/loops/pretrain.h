#pragma once

#include <vector>

#include "loops/train.h"

namespace willfit::megatron {

// One rank of the stage `job.stage`: building, optimizer steps and a checkpoint.
Outcome pretrain(const Job& job, Device& device, const RunOptions& options);

// Stages in a row that have the same layers. The first holds the most micro batches, and so stands for the rest.
struct StageRun {
  int64_t first = 0;
  int64_t last = 0;
  int64_t layers = 0;
  int64_t in_flight = 0;  // forward passes of a chunk that wait for their backward, on the first
};
std::vector<StageRun> distinct_stages(const Job& job);

// Whether the job's memory depends on how the router spreads tokens over the ranks.
bool depends_on_routing(const Job& job);
// The job on a rank whose experts get more than their share. How much more is a judgement.
inline constexpr double busy_load = 1.5;
Job with_busy_experts(Job job);

}  // namespace willfit::megatron
