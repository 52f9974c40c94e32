#pragma once

#include "models/config.h"

namespace willfit {

// Reads the keys of Qwen's mixtures of experts, and which layers have one.
Architecture with_experts(Architecture model, const ModelConfig& config, const Architecture::Experts& usual);

}  // namespace willfit
