// The tower and projector of transformers' modeling_llama4.py.
#include <cmath>

#include "base/error.h"
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/blocks/rotations.h"
#include "models/blocks/vision.h"
#include "models/towers/towers.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

struct Llama4Adapter {
  int64_t tile_patches = 0;
  int64_t width = 0;
};

void rotate_llama4_patches(Heads& heads, const Pass::Positions& positions) {
  for (Tensor* x : {&heads.query, &heads.key}) *x = rotate_as_complex(*x, positions);
}

// Each tile of an image is a row of its own.
class Llama4Tower : public Tower {
 public:
  Llama4Tower(const Blueprint& outer, const Llama4Adapter& adapter)
      : Tower(outer),
        tile_(adapter.tile_patches),
        class_(add_parameter(plan.runtime, "class_embedding", {{vision.hidden}, plan.dtype}, Parameter::Kind::vector)),
        positions_(add_parameter(plan.runtime, "positional_embedding_vlm", {{tile_ + 1, vision.hidden}, plan.dtype},
                                 Parameter::Kind::matrix)),
        angles_(add_parameter(plan.runtime, "rotary_emb.freqs_ci", {{tile_ + 1, shapes.head_width}, DType::float32},
                              Parameter::Kind::buffer)),
        patches_(add_child("patch_embedding.linear", make_linear(plan, vision.patch_width(), vision.hidden))),
        first_norm_(add_child("layernorm_pre", make_norm(plan, Norm::Kind::layer))),
        last_norm_(add_child("layernorm_post", make_norm(plan, Norm::Kind::layer))),
        layers_(add_child("model.layers", make_layers())),
        up_(add_child("vision_adapter.mlp.fc1", make_linear(plan, vision.intermediate, adapter.width))),
        down_(add_child("vision_adapter.mlp.fc2", make_linear(plan, adapter.width, adapter.width))) {}

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    Pass pass{.training = outer.training, .adapters_on = outer.adapters_on, .full = {.cos = angles_}};
    const int64_t tiles = pixels.size(0) * pixels.size(1) / tile_;
    const Tensor unfolded = to(clone(reshape(pixels, {tiles, tile_, pixels.size(2)})), plan.dtype);
    Tensor x = (*patches_)(unfolded, pass);
    x = cat(x, expand(class_, {tiles, 1, vision.hidden}), 1);
    x = add(x, positions_);
    x = (*first_norm_)(x, pass);
    const Tensor encoded = (*layers_)(x, pass);
    x = (*last_norm_)(encoded, pass);
    x = slice(x, 1, tile_);
    x = clone(clone(contiguous(x)));  // the pixel shuffle
    x = (*up_)(reshape(x, {tiles, tile_ * vision.hidden / vision.intermediate, vision.intermediate}), pass);
    x = gelu(x);
    x = gelu((*down_)(x, pass));
    if (outer.tower_outputs) outer.tower_outputs->push_back(x);
    return x;
  }

 private:
  Slot make_layers() {
    shapes.qkv_bias = shapes.output_bias = true;
    shapes.softmax_in_float = false;
    shapes.window_in_layer.assign(vision.layers, false);
    code.stores_rope_tables = false;
    return stack_of_layers(plan, [&](int i) {
      return decoder_layer(plan, {.attention = attention(plan, i, {.own_rotation = rotate_llama4_patches}),
                                  .mlp = plain_mlp(plan, Linear::Form::standard, {"fc1", "fc2"}),
                                  .norm = Norm::Kind::layer});
    });
  }

  int64_t tile_;
  const Tensor& class_;
  const Tensor& positions_;
  const Tensor& angles_;
  Slot& patches_;
  Slot& first_norm_;
  Slot& last_norm_;
  Slot& layers_;
  Slot& up_;
  Slot& down_;
};

}  // namespace

Architecture::Vision read_llama4_tower(const ModelConfig& config) {
  const ModelConfig tower = config.section("vision_config");
  const int64_t patch = tower.size("patch_size", 14, 4096);
  const int64_t side = tower.size("image_size", 448, 1 << 16, patch) / patch;
  const int64_t hidden = tower.size("hidden_size", 1408);
  const int64_t intermediate = tower.size("intermediate_size", 5632);
  // The adapter's first layer reads the shuffled patches, and is sized by the MLP's width.
  if (intermediate % hidden != 0 || side * side % (intermediate / hidden) != 0) {
    throw BadInput("the model's shapes disagree: the tower's intermediate_size must be a whole number of its patches",
                   config.where("vision_config"));
  }
  const Llama4Adapter adapter{.tile_patches = side * side, .width = tower.size("projector_output_dim", 4096)};
  const auto projector = [width = adapter.width](const Blueprint& plan) {
    return make_linear(plan, width, plan.model.hidden);
  };
  return {.hidden = hidden,
          .intermediate = intermediate,
          .layers = tower.size("num_hidden_layers", 34, most_layers),
          .heads = tower.size("num_attention_heads", 16),
          .patch = patch,
          .patches = adapter.tile_patches,
          .tokens = adapter.tile_patches * hidden / intermediate,
          .parts = {{"vision_model", build<Llama4Tower>(adapter)}, {"multi_modal_projector.linear_1", projector}}};
}

}  // namespace willfit
