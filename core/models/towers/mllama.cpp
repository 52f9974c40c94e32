// The tower of transformers' modeling_mllama.py. Every image is padded to the same number of tiles.
#include "base/error.h"
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/blocks/vision.h"
#include "models/towers/towers.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

struct MllamaTowerKeys {
  int64_t tiles = 0;
  int64_t arrangements = 0;  // of tiles, and one for no image
  int64_t global_layers = 0;
  std::vector<int64_t> tapped_layers;
};

// Adds what a table holds for the arrangement of an image's tiles: one entry for each tile, or for each patch.
class TileEmbedding : public Module {
 public:
  TileEmbedding(const Blueprint& plan, const MllamaTowerKeys& keys, int64_t patches)
      : patches_(patches),
        gate_(add_parameter(plan.runtime, "gate", {{1}, plan.dtype}, Parameter::Kind::vector)),
        positions_(patches > 1 ? add_parameter(plan.runtime, "embedding", {{patches, plan.model.hidden}, plan.dtype},
                                               Parameter::Kind::matrix)
                               : absent),
        table_(add_child(patches > 1 ? "tile_embedding" : "embedding",
                         std::make_unique<Embedding>(plan, keys.arrangements, false,
                                                     Shape{keys.tiles, patches, plan.model.hidden}.elements()))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor placed = positions_ ? add(x, mul(tanh(gate_), positions_)) : x;
    const Tensor entries = (*table_)(x.runtime().empty({{x.size(0), 1}, DType::int64}, "aspect_ratio_ids"), pass);
    return add(placed, mul(tanh(gate_), reshape(entries, x.shape().with(2, patches_))));
  }

 private:
  int64_t patches_;
  const Tensor& gate_;
  const Tensor& positions_;
  Slot& table_;
};

class MllamaTower : public Tower {
 public:
  MllamaTower(const Blueprint& outer, const MllamaTowerKeys& keys)
      : Tower(outer, false),
        keys_(keys),
        in_tile_((vision.patches / keys.tiles) + 1),
        first_token_(add_parameter(plan.runtime, "class_embedding", {{1, 1, 1, vision.hidden}, plan.dtype},
                                   Parameter::Kind::vector)),
        patches_(add_child("patch_embedding", patch_convolution())),
        positions_(add_child("gated_positional_embedding", std::make_unique<TileEmbedding>(plan, keys, in_tile_))),
        tiles_before_(add_child("pre_tile_positional_embedding", std::make_unique<TileEmbedding>(plan, keys, 1))),
        tiles_after_(add_child("post_tile_positional_embedding", std::make_unique<TileEmbedding>(plan, keys, 1))),
        norm_before_(add_child("layernorm_pre", make_norm(plan, Norm::Kind::layer))),
        norm_after_(add_child("layernorm_post", make_norm(plan, Norm::Kind::layer))),
        layers_(add_child("transformer.layers", layers(vision.layers, false))),
        global_layers_(add_child("global_transformer.layers", layers(keys.global_layers, true))) {}

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    Pass pass = inner_pass(outer);
    const Shape by_tile{pixels.size(0), keys_.tiles, round_up(in_tile_, 8), vision.hidden};
    const Shape in_one_row{by_tile[0], by_tile[1] * by_tile[2], vision.hidden};
    const Tensor patches = convolve(patches_, pixels, pass);
    Tensor x = (*tiles_before_)(reshape(patches, by_tile.with(2, in_tile_ - 1)), pass);
    x = cat(expand(first_token_, by_tile.with(2, 1)), x, 2);
    x = (*positions_)(x, pass);
    x = (*norm_before_)(x, pass);
    x = padded(x, by_tile);
    {
      const auto part = counted_as(plan.runtime, Part::attention);
      const Layout mask({in_one_row[0], 1, in_one_row[1], in_one_row[1]}, plan.runtime.autocast.value_or(plan.dtype));
      pass.full.mask = mul_scalar(plan.runtime.empty(mask, "mask"));
    }
    const std::vector<Tensor> states = states_of(*layers_, reshape(x, in_one_row), pass);
    x = states.back();
    x = (*norm_after_)(x, pass);
    x = (*tiles_after_)(reshape(x, by_tile), pass);
    const std::vector<Tensor> global_states = states_of(*global_layers_, reshape(x, in_one_row), pass);
    x = slice(reshape(global_states.back(), by_tile), 2, in_tile_);
    std::vector<Tensor> tapped;
    tapped.reserve(keys_.tapped_layers.size());
    for (const int64_t layer : keys_.tapped_layers) tapped.push_back(reshape(states[layer], by_tile));
    x = cat(x, slice(cat(tapped, -1), 2, in_tile_), -1);
    outer.tower_outputs->push_back(x);
    return reshape(x, {x.size(0), keys_.tiles * in_tile_, x.size(3)});
  }

 private:
  Slot layers(int64_t count, bool is_gated) const {
    const auto gate = [&](const char* name, Slot block) {
      return is_gated ? gated(plan, name, std::move(block)) : std::move(block);
    };
    auto list = std::make_unique<ModuleList>();
    for (int64_t i = 0; i < count; ++i) {
      Slot layer =
          decoder_layer(plan, {.attention = gate("gate_attn", attention(plan, 0)),
                               .mlp = gate("gate_ffn", plain_mlp(plan, Linear::Form::standard, {"fc1", "fc2"})),
                               .norm = Norm::Kind::layer});
      dynamic_cast<DecoderLayer&>(*layer).is_checkpointed = false;
      list->append(std::move(layer));
    }
    return list;
  }

  static Tensor padded(const Tensor& x, const Shape& shape) {
    Op op("pad", x);
    return op.finish(op.empty({shape, x.dtype()}), [](Backward& step) { step.make(0); });
  }

  // It returns every layer's result, asked for or not.
  static std::vector<Tensor> states_of(const Module& layers, const Tensor& x, Pass& pass) {
    std::vector<Tensor> states;
    for (const Child& layer : layers.children)
      states.push_back((*layer.slot)(states.empty() ? x : states.back(), pass));
    return states;
  }

  MllamaTowerKeys keys_;
  int64_t in_tile_;  // patches, and the class token
  const Tensor& first_token_;
  Slot& patches_;
  Slot& positions_;
  Slot& tiles_before_;
  Slot& tiles_after_;
  Slot& norm_before_;
  Slot& norm_after_;
  Slot& layers_;
  Slot& global_layers_;
};

}  // namespace

Architecture::Vision read_mllama_tower(const ModelConfig& config) {
  const ModelConfig tower = config.section("vision_config");
  Architecture::Vision vision{.hidden = tower.size("hidden_size", 1280),
                              .intermediate = tower.size("intermediate_size", 5120),
                              .layers = tower.size("num_hidden_layers", 32, most_layers),
                              .heads = tower.size("attention_heads", 16),
                              .patch = tower.size("patch_size", 14, 4096),
                              .activation = tower.activation("hidden_act", "gelu"),
                              .tokens = 1,  // which only marks where the image stands
                              .usually_sees_images = true};
  const MllamaTowerKeys keys{
      .tiles = tower.size("max_num_tiles", 4, 64),
      .arrangements =
          1 + (tower.has("supported_aspect_ratios") ? std::ssize(tower.list("supported_aspect_ratios")) : 8),
      .global_layers = tower.size("num_global_layers", 8, most_layers),
      .tapped_layers = read_layer_list(tower, "intermediate_layers_indices", {3, 7, 15, 23, 30}, vision.layers)};
  const int64_t width = tower.size("vision_output_dim", 7680);
  if (keys.tapped_layers.empty() || width != vision.hidden * (1 + std::ssize(keys.tapped_layers))) {
    throw BadInput(
        "the model's shapes disagree: vision_output_dim must be the width of the last layer and of each in "
        "intermediate_layers_indices together",
        tower.where("vision_output_dim"));
  }
  const int64_t side = std::max<int64_t>(tower.size("image_size", 448, 1 << 16) / vision.patch, 1);
  vision.patches = keys.tiles * side * side;
  vision.parts = {{"model.vision_model", build<MllamaTower>(keys)},
                  {"model.multi_modal_projector",
                   [width](const Blueprint& plan) { return make_linear(plan, width, plan.model.hidden, true); }}};
  return vision;
}

}  // namespace willfit
