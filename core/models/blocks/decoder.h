#pragma once

#include <array>
#include <functional>

#include "models/blocks/norm.h"

namespace willfit {

// The unit that is checkpointed and sharded.
class DecoderLayer : public Module {
 public:
  bool is_checkpointed = true;  // not those of Mllama's tower
};

struct LayerParts {
  Slot attention;
  Slot mlp;
  const char* attention_name = "self_attn";
  const char* mlp_name = "mlp";
  Norm::Kind norm = Norm::Kind::rms;
  // Of the norms before attention and the MLP, and of those on what they return. Null where there is none.
  std::array<const char*, 2> norm_names{"input_layernorm", "post_attention_layernorm"};
  std::array<const char*, 2> output_norm_names{};
  bool scales_branches = false;  // Granite's residual_multiplier
  bool keeps_attended = false;   // Llama 4 names attention's result, so it lives through the MLP
};

// x += attention(norm(x)), then x += mlp(norm(x)).
Slot decoder_layer(const Blueprint& plan, LayerParts parts);

// x + attention(norm(x)) + mlp(norm(x)). Without a second name, both read the first norm's result.
Slot parallel_layer(const Blueprint& plan, LayerParts parts);

struct BodyParts {
  std::function<Slot(int)> layer;
  Norm::Kind norm = Norm::Kind::rms;
  bool scales_embedding = false;
  bool windows_rotate_apart = false;  // windowed layers have a rotary embedding of their own
  bool multiplies_embedding = false;  // Granite's scaling, which lets go of the unscaled tensor
  std::array<const char*, 3> names{"embed_tokens", "layers", "norm"};
  bool makes_masks = true;  // sparse attention makes its own
};

// An embedding, layers and a norm, with rotary positions if the model has any.
Slot rotary_body(const Blueprint& plan, const BodyParts& parts);

// Passes `x` through each layer and then the last norm.
Tensor run_layers(const Architecture& model, const Module& layers, Module& norm, Tensor x, Pass& pass);

// Calls a layer that reads a second tensor, as `Pass::side_input`. That may be undefined.
Tensor call_with_side_input(Module& layer, const Tensor& x, const Tensor& side, Pass& pass);

// `gate.tanh() * block(x)`, with one weight for the gate.
Slot gated(const Blueprint& plan, const char* gate_name, Slot block);

// The layers of a body.
Slot stack_of_layers(const Blueprint& plan, const std::function<Slot(int)>& layer);

}  // namespace willfit
