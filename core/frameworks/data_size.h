// How large a job's data is: from its .idx files, from --dataset-tokens or --dataset-size, or by assumption.
#pragma once

#include "frameworks/index_file.h"
#include "frameworks/megatron/data.h"

namespace willfit {

struct StatedSize {
  std::optional<int64_t> tokens;
  std::optional<int64_t> bytes;
};
StatedSize stated_size(const Request& request);

// A blend's files, at each end of the range and in its middle.
using BlendFiles = std::array<std::vector<IndexFile>, guesses.size()>;

// `demand` sizes the files that nothing else does. Only the training data takes the options, and states assumptions.
BlendFiles size_blend(Reader& reader, const MegatronBlend& blend, const Demand& demand, int64_t vocabulary,
                      bool is_for_training);

}  // namespace willfit
