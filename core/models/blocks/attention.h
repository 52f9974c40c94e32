#pragma once

#include <optional>

#include "models/blocks/attention_kernels.h"
#include "models/blocks/linear.h"
#include "models/blocks/norm.h"

namespace willfit {

struct AttentionParts {
  std::optional<Norm::Kind> head_norm = {};  // q_norm and k_norm
  bool norms_all_heads = false;              // at once, as OLMo does
  bool rotates = true;
  bool gates_output = false;  // by a second half of q_proj
  const char* output_name = "o_proj";
  bool has_sinks = false;
  bool may_store_mask = false;                                                 // as the GPT models do in some releases
  std::function<void(Heads&, const Pass::Positions&)> own_rotation = nullptr;  // of the queries and keys
};

// Attention with q_proj, k_proj, v_proj and o_proj.
Slot attention(const Blueprint& plan, int layer, const AttentionParts& parts = {});

// GPT-NeoX's, whose query_key_value gives the three for each head in turn.
Slot interleaved_attention(const Blueprint& plan, int layer);

// Phi-3's, with qkv_proj and o_proj.
Slot fused_attention(const Blueprint& plan, int layer);

// GPT-2's, with c_attn and c_proj.
Slot gpt_attention(const Blueprint& plan, int layer, Linear::Form form);

}  // namespace willfit
