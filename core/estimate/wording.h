// The sentences of a report that say what the job is, and what its parts are made of.
#pragma once

#include <string>

#include "estimate/estimate.h"

namespace willfit {

// "LoRA of rank 16 on 4-bit weights, bf16 autocast, ..."
std::string describe_job(const Reading& reading);

// What sets a part's size: "4 rows x 4,096 tokens x 32 layers".
std::string describe_part(const Estimate& estimate, Part part);

}  // namespace willfit
