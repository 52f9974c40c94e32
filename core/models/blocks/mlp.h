#pragma once

#include <array>

#include "models/blocks/linear.h"

namespace willfit {

Tensor activate(Activation activation, const Tensor& x);

// The names of a gated MLP's gate, up and down projections.
using MlpNames = std::array<const char*, 3>;
inline constexpr MlpNames usual_mlp_names{"gate_proj", "up_proj", "down_proj"};

// down(act(gate(x)) * up(x))
Slot gated_mlp(const Blueprint& plan, int64_t intermediate, const MlpNames& names = usual_mlp_names);

// DeepSeek-V4 limits both projections first.
Slot clamped_gated_mlp(const Blueprint& plan, int64_t intermediate);

// With one projection for gate and up, as in Phi-3.
Slot fused_gated_mlp(const Blueprint& plan, int64_t intermediate,
                     const std::array<const char*, 2>& names = {"gate_up_proj", "down_proj"});

// GPT-2's: c_proj(act(c_fc(x))). Without a width it takes the model's.
Slot plain_mlp(const Blueprint& plan, Linear::Form form, const std::array<const char*, 2>& names = {"c_fc", "c_proj"},
               bool has_bias = true, int64_t intermediate = 0);

}  // namespace willfit
