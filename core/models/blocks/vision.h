#pragma once

#include "models/blueprint.h"
#include "models/module.h"

namespace willfit {

// SigLIP's weights, with transformers' names.
Slot vision_tower(const Blueprint& plan, const Architecture::Vision& vision);
// Gemma 3's map from the tower's width to the language model's.
Slot vision_projector(const Blueprint& plan, const Architecture::Vision& vision);

// Whether a dotted path lies in either.
bool is_vision(std::string_view path);

}  // namespace willfit
