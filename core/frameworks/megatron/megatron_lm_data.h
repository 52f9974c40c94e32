#pragma once

#include "frameworks/reader.h"
#include "megatron/options.h"

namespace willfit {

// Megatron-LM's flags for its data and its loaders. Call it once the rest of the job is known.
void read_megatron_lm_data(Reader& reader, const megatron::Options& options);

}  // namespace willfit
