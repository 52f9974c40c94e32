// For a model type that is not known: a Llama of the same shapes.
#pragma once

#include <optional>

#include "models/config.h"

namespace willfit {

// Nothing unless the config is that of a causal language model, and has the usual keys.
std::optional<Architecture> read_stand_in(const ModelConfig& config);

// Widens or narrows a stand-in's MLPs until it has this many parameters. False if no width would do.
bool match_parameters(Architecture& stand_in, int64_t count);

}  // namespace willfit
