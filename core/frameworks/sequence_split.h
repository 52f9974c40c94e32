// Sequence parallelism, as the frameworks over Trainer ask for it.
#pragma once

#include "frameworks/moves.h"

namespace willfit {

// Makes it the job's. A split that does not divide the ranks is bad input, and one that does not divide the heads is
// refused, both at `setting`.
void split_sequence(Reader& reader, const Named& setting, const SequenceSplit& split);

// Accelerate's `parallelism_config`: torch's context parallelism, or DeepSpeed's Ulysses. Call it after
// `read_sharding`.
void read_accelerate_split(Reader& reader);

// Axolotl's `context_parallel_size`. Call it once the rows are read.
void read_axolotl_split(Reader& reader);

// Larger values of a setting that counts the ranks of a row, with the accumulation that keeps the global batch.
void offer_sequence_split(Offer& offer, const std::string& name);

}  // namespace willfit
