#pragma once

#include <optional>

#include "models/blocks/linear.h"
#include "models/blocks/norm.h"

namespace willfit {

// Attention with q_proj, k_proj, v_proj and o_proj. With `head_norm` it also has q_norm and k_norm.
Slot attention(const Blueprint& plan, int layer, std::optional<Norm::Kind> head_norm = {});

// Phi-3's, with qkv_proj and o_proj.
Slot fused_attention(const Blueprint& plan, int layer);

// GPT-2's, with c_attn and c_proj.
Slot gpt_attention(const Blueprint& plan, int layer, Linear::Form form);

}  // namespace willfit
