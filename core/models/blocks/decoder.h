#pragma once

#include <array>
#include <functional>

#include "models/blocks/norm.h"

namespace willfit {

// The unit that is checkpointed and sharded.
class DecoderLayer : public Module {};

struct LayerParts {
  Slot attention;
  Slot mlp;
  const char* attention_name = "self_attn";
  const char* mlp_name = "mlp";
  Norm::Kind norm = Norm::Kind::rms;
  std::array<const char*, 2> norm_names{"input_layernorm", "post_attention_layernorm"};
  bool norms_outputs = false;  // Gemma also norms what attention and the MLP return
};

// x += attention(norm(x)), then x += mlp(norm(x)).
Slot decoder_layer(const Blueprint& plan, LayerParts parts);

struct BodyParts {
  std::function<Slot(int)> layer;
  Norm::Kind norm = Norm::Kind::rms;
  bool scales_embedding = false;
  bool windows_rotate_apart = false;  // windowed layers have a rotary embedding of their own
};

// embed_tokens, layers and norm, with rotary positions.
Slot rotary_body(const Blueprint& plan, const BodyParts& parts);

// Passes `x` through each layer and then the last norm.
Tensor run_layers(const Architecture& model, const Module& layers, Module& norm, Tensor x, Pass& pass);

// The layers of a body.
Slot stack_of_layers(const Blueprint& plan, const std::function<Slot(int)>& layer);

}  // namespace willfit
