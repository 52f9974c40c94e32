// Attention over rows that are split among ranks.
#pragma once

#include "models/blocks/attention_kernels.h"

namespace willfit {

// `attend` for a language model's layer, whose batch may hold only this rank's piece of each row.
Tensor attend_across_ranks(const Blueprint& plan, const Heads& heads, const Tensor& mask, const Tensor& stored_mask,
                           Pass& pass, const Tensor& sinks = {});

}  // namespace willfit
