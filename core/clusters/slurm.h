#pragma once

#include "clusters/options.h"
#include "hardware/allocation.h"

namespace willfit {

// The flags of srun, sbatch or salloc at the front of these words.
ToolOptions slurm_options(std::span<const Word> words);
// Those of one "#SBATCH" line.
ToolOptions directive_options(std::string_view line, const std::string& where);

// What the options state replaces what was allocated, as for a step within a job.
void apply_slurm(const ToolOptions& options, Allocation& allocation);

}  // namespace willfit
