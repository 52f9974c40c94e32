#pragma once

#include "megatron/options.h"
#include "models/architecture.h"

namespace willfit::megatron {

// Chooses the layers that take the weights of transformers' model, by their names and shapes, as a bridge does.
// Returns the share of its parameters by which Megatron's model then differs: above 0 where a kind of layer is missing.
double match_layers(Architecture& model, Options& options);

}  // namespace willfit::megatron
