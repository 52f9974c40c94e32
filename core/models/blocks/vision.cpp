#include "models/blocks/vision.h"

#include "base/error.h"
#include "models/blocks/decoder.h"
#include "models/blocks/linear.h"
#include "models/blocks/norm.h"

namespace willfit {
namespace {

// Holds modules and parameters, and is never called.
template <typename Base = Module>
class Idle : public Base {
 public:
  using Base::add_child;
  using Base::add_parameter;

 protected:
  Tensor forward(const Tensor& /*x*/, Pass& /*pass*/) override { throw NotModelled("images are not modelled yet"); }
};

Slot encoder_layer(const Blueprint& plan, const Architecture::Vision& vision) {
  auto attention = std::make_unique<Idle<>>();
  for (const char* name : {"k_proj", "v_proj", "q_proj", "out_proj"}) {
    attention->add_child(name, make_linear(plan, vision.hidden, vision.hidden, true));
  }
  auto mlp = std::make_unique<Idle<>>();
  mlp->add_child("fc1", make_linear(plan, vision.hidden, vision.intermediate, true));
  mlp->add_child("fc2", make_linear(plan, vision.intermediate, vision.hidden, true));

  auto layer = std::make_unique<Idle<DecoderLayer>>();
  layer->add_child("layer_norm1", std::make_unique<Norm>(plan, Norm::Kind::layer, vision.hidden));
  layer->add_child("self_attn", std::move(attention));
  layer->add_child("layer_norm2", std::make_unique<Norm>(plan, Norm::Kind::layer, vision.hidden));
  layer->add_child("mlp", std::move(mlp));
  return layer;
}

}  // namespace

Slot vision_tower(const Blueprint& plan, const Architecture::Vision& vision) {
  using Kind = Parameter::Kind;
  auto embeddings = std::make_unique<Idle<>>();
  const auto add = [&](std::string_view name, const Shape& shape, Kind kind) {
    embeddings->add_parameter(plan.runtime, name, {shape, plan.dtype}, kind);
  };
  add("patch_embedding.weight", {vision.hidden, 3, vision.patch, vision.patch}, Kind::matrix);
  add("patch_embedding.bias", {vision.hidden}, Kind::vector);
  add("position_embedding.weight", {vision.patches, vision.hidden}, Kind::embedding);

  auto layers = std::make_unique<ModuleList>();
  for (int64_t i = 0; i < vision.layers; ++i) layers->append(encoder_layer(plan, vision));

  auto tower = std::make_unique<Idle<>>();
  tower->add_child("embeddings", std::move(embeddings));
  tower->add_child("encoder.layers", std::move(layers));
  tower->add_child("post_layernorm", std::make_unique<Norm>(plan, Norm::Kind::layer, vision.hidden));
  return tower;
}

Slot vision_projector(const Blueprint& plan, const Architecture::Vision& vision) {
  auto projector = std::make_unique<Idle<>>();
  projector->add_parameter(plan.runtime, "mm_input_projection_weight", {{vision.hidden, plan.model.hidden}, plan.dtype},
                           Parameter::Kind::matrix);
  projector->add_child("mm_soft_emb_norm", std::make_unique<Norm>(plan, Norm::Kind::rms_in_float, vision.hidden));
  return projector;
}

bool is_vision(std::string_view path) {
  return path.starts_with("model.vision_tower") || path.starts_with("model.multi_modal_projector");
}

}  // namespace willfit
