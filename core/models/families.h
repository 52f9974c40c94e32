#pragma once

#include <span>
#include <string_view>

#include "models/config.h"

namespace willfit {

// A `model_type` of transformers. Its file in families/ reads the config and puts the blocks together.
struct Family {
  std::string_view type;
  Architecture (*read)(const ModelConfig&);
};

std::span<const Family> families();
std::vector<std::string> family_types();

// Attention in every layer, with the model's heads and windows. A family whose layers differ starts from these.
std::vector<Mixer> plain_mixers(const Architecture& model);

// An unknown type gets a stand-in, or else is refused.
Architecture read_architecture(const ModelConfig& config);

#define WILLFIT_FAMILY(type, reader) Architecture reader(const ModelConfig& config);
#include "models/families.def"
#undef WILLFIT_FAMILY

}  // namespace willfit
