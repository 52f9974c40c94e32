// Attention over rows that are split among ranks.
#pragma once

#include <string_view>

#include "models/blocks/attention_kernels.h"

namespace willfit {

// Declines a job that splits its rows, for a layer that picks or pools tokens from the whole row.
void need_whole_rows(const Pass& pass, std::string_view layer_kind);

// `attend` for a language model's layer, whose batch may hold only this rank's piece of each row.
Tensor attend_across_ranks(const Blueprint& plan, const Heads& heads, const Tensor& mask, const Tensor& stored_mask,
                           Pass& pass, const Tensor& sinks = {});

}  // namespace willfit
