// The towers of transformers' modeling_qwen2_vl.py, modeling_qwen2_5_vl.py and modeling_qwen3_vl.py. All patches of a
// batch form one row.
#include <algorithm>

#include "models/blocks/attention_kernels.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/blocks/positions.h"
#include "models/blocks/vision.h"
#include "models/towers/towers.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class PatchAttention : public Module {
 public:
  // `window` is in patches, and 0 for a layer that sees the whole image.
  PatchAttention(const Blueprint& plan, int64_t window)
      : plan_(plan),
        window_(window),
        all_(add_child("qkv", make_linear(plan, plan.model.hidden, 3 * plan.model.hidden, true))),
        out_(add_child("proj", make_linear(plan, plan.model.hidden, plan.model.hidden, true))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Architecture& tower = plan_.model;
    const Split pieces(reshape((*all_)(x, pass), {1, x.size(1), 3 * tower.heads, tower.head_width}), 2);
    Heads heads{pieces.take(tower.heads), pieces.take(tower.heads), pieces.take(tower.heads)};
    rotate_in_float(heads, pass.full);
    for (Tensor* piece : {&heads.query, &heads.key, &heads.value}) *piece = transpose(*piece, 1, 2);
    Mixed mixed = mix(heads, pass);
    mixed.output = contiguous(reshape(mixed.output, x.shape()));
    return (*out_)(mixed.output, pass);
  }

 private:
  // With the local that outlives the kernel: the mask, or the list of pieces.
  struct Mixed {
    Tensor output;
    Tensor local;
  };

  void rotate_in_float(Heads& heads, const Pass::Positions& positions) const {
    const DType dtype = heads.query.dtype();
    const Tensor query = to(heads.query, DType::float32);
    const Tensor key = to(heads.key, DType::float32);
    const Tensor turned_query = rotate(plan_, query, positions);
    const Tensor turned_key = rotate(plan_, key, positions);
    heads.query = to(turned_query, dtype);
    heads.key = to(turned_key, dtype);
  }

  Mixed mix(const Heads& heads, Pass& pass) const {
    using Images = ModelCode::Images;
    const bool is_eager = plan_.code.attention == AttentionKind::eager;
    if (plan_.code.attention == AttentionKind::flash) return {attend(plan_, heads, {}, {}, pass)};
    if (plan_.code.images == Images::apart) {
      const Tensor pieces = is_eager ? piece_by_piece(heads, pass) : attend(plan_, heads, {}, {}, pass);
      return {clone(pieces), pieces};
    }
    const int64_t patches = heads.query.size(2);
    const DType dtype = is_eager || plan_.code.boolean_masks ? heads.query.dtype() : DType::boolean;
    const Tensor mask = plan_.runtime.empty({{1, 1, patches, patches}, dtype},
                                            {.op = "mask", .owner = trace_name, .part = Part::attention});
    if (!is_eager && plan_.code.images == Images::masked_unfused) {
      return {transpose(unfused_attention(heads.query, heads.key, heads.value, mask), 1, 2), mask};
    }
    return {attend(plan_, heads, mask, {}, pass), mask};
  }

  // One call for each window or image. With a graph all their scores stay, as those of a batch do.
  Tensor piece_by_piece(const Heads& heads, Pass& pass) const {
    const Shape whole = transpose(heads.query, 1, 2).shape();
    const int64_t in_image = pass.batch.pixels.size(1);
    int64_t length = window_ > 0 ? std::min(window_, in_image) : in_image;
    while (in_image % length != 0) --length;
    const bool has_graph = heads.query.requires_grad() && plan_.runtime.grad_enabled;
    const auto cut = [&](const Tensor& x) {
      const Tensor pieces = reshape(transpose(x, 1, 2), {whole[1] / length, length, whole[2], whole[3]});
      return transpose(has_graph ? pieces : slice(pieces, 0, 1), 1, 2);
    };
    const Tensor earlier = has_graph ? Tensor() : plan_.runtime.empty({whole, heads.query.dtype()}, "attended pieces");
    const Tensor output = attend(plan_, {cut(heads.query), cut(heads.key), cut(heads.value)}, {}, {}, pass);
    pass.scores.reset();
    return has_graph ? output : earlier;
  }

  const Blueprint& plan_;
  int64_t window_;
  Slot& all_;
  Slot& out_;
};

// Joins the patches of one token.
class Merger : public Module {
 public:
  struct Form {
    std::array<const char*, 3> names{"ln_q", "mlp.0", "mlp.2"};
    Norm::Kind norm = Norm::Kind::layer;
    bool joins_first = false;
  };

  Merger(const Blueprint& plan, int64_t width, int64_t out, const Form& form)
      : width_(width),
        norm_width_(form.joins_first ? width : plan.model.hidden),
        norm_(add_child(form.names[0], std::make_unique<Norm>(plan, form.norm, norm_width_))),
        first_(add_child(form.names[1], make_linear(plan, width, width, true))),
        second_(add_child(form.names[2], make_linear(plan, width, out, true))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor normed = (*norm_)(reshape(x, {x.elements() / norm_width_, norm_width_}), pass);
    Tensor y = (*first_)(reshape(normed, {x.elements() / width_, width_}), pass);
    y = gelu(y);
    return (*second_)(y, pass);
  }

 private:
  int64_t width_;
  int64_t norm_width_;
  Slot& norm_;
  Slot& first_;
  Slot& second_;
};

class QwenTower : public Tower {
 protected:
  QwenTower(const Blueprint& outer, bool has_bias)
      : Tower(outer), patches(add_child("patch_embed.proj", patch_convolution(has_bias))), out_(outer.model.hidden) {}

  Slot block(int64_t window, Norm::Kind norm, Slot mlp) const {
    return decoder_layer(plan, {.attention = std::make_unique<PatchAttention>(plan, window),
                                .mlp = std::move(mlp),
                                .attention_name = "attn",
                                .norm = norm,
                                .norm_names = {"norm1", "norm2"}});
  }

  Slot merger(const Merger::Form& form) const {
    return std::make_unique<Merger>(plan, vision.hidden * vision.merge * vision.merge, out_, form);
  }

  Tensor in_one_row(const Tensor& pixels) const {
    const Tensor row = reshape(pixels, {1, pixels.size(0) * pixels.size(1), pixels.size(2)});
    return to(row, parameters_of(*patches).front()->tensor.dtype());
  }

  // Returns the angles, which older releases keep.
  Tensor set_rotation(int64_t count, Pass& pass) const {
    const Layout rotation({1, count, 1, shapes.head_width}, DType::float32);
    Tensor angles = plan.runtime.empty(
        {{code.rotates_axes_once ? 0 : 3 * count, shapes.head_width / 2}, DType::float32}, "rotary angles");
    pass.full.cos = plan.runtime.empty(rotation, "cos");
    pass.full.sin = plan.runtime.empty(rotation, "sin");
    return angles;
  }

  Slot& patches;

 private:
  int64_t out_;
};

class Qwen2Tower : public QwenTower {
 public:
  // Qwen2.5-VL's has a `window`, in patches, in all layers but those listed.
  Qwen2Tower(const Blueprint& outer, int64_t window, const std::vector<int64_t>& whole_image_layers)
      : QwenTower(outer, false),
        has_windows_(window > 0),
        norm_(has_windows_ ? Norm::Kind::rms : Norm::Kind::layer),
        blocks_(add_child("blocks", stack_of_layers(plan,
                                                    [&](int i) {
                                                      return block(
                                                          std::ranges::count(whole_image_layers, i) > 0 ? 0 : window,
                                                          norm_, mlp());
                                                    }))),
        merger_(add_child("merger", merger({.norm = norm_}))) {}

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    Pass pass = inner_pass(outer);
    pass.batch.pixels = pixels;
    const Tensor cast = in_one_row(pixels);
    Tensor x = (*patches)(cast, pass);
    if (has_windows_) x = clone(x);  // into the order of the windows
    const Tensor angles = set_rotation(x.size(1), pass);
    for (const Child& layer : blocks_->children) x = (*layer.slot)(x, pass);
    if (outer.tower_outputs) outer.tower_outputs->push_back(x);
    x = (*merger_)(x, pass);
    return has_windows_ ? clone(x) : x;
  }

 private:
  Slot mlp() const {
    return has_windows_ ? gated_mlp(plan, vision.intermediate)
                        : plain_mlp(plan, Linear::Form::standard, {"fc1", "fc2"});
  }

  bool has_windows_;
  Norm::Kind norm_;
  Slot& blocks_;
  Slot& merger_;
};

class Qwen3Tower : public QwenTower {
 public:
  // Each of `deep_layers` has a merger of its own.
  Qwen3Tower(const Blueprint& outer, int64_t positions, const std::vector<int64_t>& deep_layers)
      : QwenTower(outer, true),
        deep_layers_(deep_layers),
        positions_(add_child("pos_embed", std::make_unique<Embedding>(plan, positions))),
        blocks_(add_child("blocks", stack_of_layers(plan,
                                                    [this](int) {
                                                      return block(0, Norm::Kind::layer,
                                                                   plain_mlp(plan, Linear::Form::standard,
                                                                             {names[1], names[2]}));
                                                    }))),
        merger_(add_child("merger", merger({.names = names}))) {
    for (size_t i = 0; i < deep_layers.size(); ++i) {
      deep_mergers_.push_back(
          &add_child("deepstack_merger_list." + std::to_string(i), merger({.names = names, .joins_first = true})));
    }
  }

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    Pass pass = inner_pass(outer);
    pass.batch.pixels = pixels;
    const Tensor cast = in_one_row(pixels);
    const Tensor corners = plan.runtime.empty({{cast.size(1), 4}, DType::int64}, "position indexes");
    const Tensor weights = plan.runtime.empty({{cast.size(1), 4, 1}, DType::float32}, "position weights");
    Tensor x = (*patches)(cast, pass);
    Tensor places = (*positions_)(corners, pass);
    places = mul(places, weights);
    places = sum(places, 1);
    x = add(x, to(reshape(places, x.shape()), x.dtype()));
    const Tensor angles = set_rotation(x.size(1), pass);
    int64_t index = 0;
    for (const Child& layer : blocks_->children) {
      x = (*layer.slot)(x, pass);
      const auto deep = std::ranges::find(deep_layers_, index++);
      if (deep == deep_layers_.end()) continue;
      outer.deep_features->push_back((**deep_mergers_[deep - deep_layers_.begin()])(x, pass));
      if (outer.tower_outputs) outer.tower_outputs->push_back(outer.deep_features->back());
    }
    if (outer.tower_outputs) outer.tower_outputs->push_back(x);
    return (*merger_)(x, pass);
  }

 private:
  static constexpr std::array names{"norm", "linear_fc1", "linear_fc2"};

  std::vector<int64_t> deep_layers_;
  Slot& positions_;
  Slot& blocks_;
  Slot& merger_;
  std::vector<Slot*> deep_mergers_;
};

// The keys that all three share. `vision` holds their defaults.
Architecture::Vision with_qwen_keys(const ModelConfig& tower, Architecture::Vision vision) {
  vision.layers = tower.size("depth", vision.layers, most_layers);
  vision.heads = tower.size("num_heads", 16);
  vision.patch = tower.size("patch_size", vision.patch, 4096);
  vision.frames = tower.size("temporal_patch_size", 2, 64);
  vision.merge = tower.size("spatial_merge_size", 2, 64);
  vision.sizing = Architecture::Vision::Sizing::by_area;
  return vision;
}

}  // namespace

Architecture::Vision read_qwen2_tower(const ModelConfig& config) {
  const ModelConfig tower = config.section("vision_config");
  const int64_t hidden = tower.size("embed_dim", 1280);
  return with_qwen_keys(tower, {.hidden = hidden,
                                .intermediate = hidden * tower.size("mlp_ratio", 4, 64),
                                .layers = 32,
                                .patch = 14,
                                .activation = tower.activation("hidden_act", "quick_gelu"),
                                .least_pixels = 3136,
                                .most_pixels = 12'845'056,
                                .usually_sees_images = true,
                                .parts = {{"model.visual", build<Qwen2Tower>(0, std::vector<int64_t>())}}});
}

Architecture::Vision read_qwen2_5_tower(const ModelConfig& config) {
  const ModelConfig tower = config.section("vision_config");
  Architecture::Vision vision = read_qwen2_tower(config);
  vision.hidden = tower.size("hidden_size", 3584);
  vision.intermediate = tower.size("intermediate_size", 3420);
  vision.activation = tower.activation("hidden_act", "silu");
  vision.has_gated_mlp = true;
  const int64_t side = std::max<int64_t>(tower.size("window_size", 112) / vision.patch, 1);
  vision.parts.front().build =
      build<Qwen2Tower>(side * side, read_layer_list(tower, "fullatt_block_indexes", {7, 15, 23, 31}, vision.layers));
  return vision;
}

Architecture::Vision read_qwen3_tower(const ModelConfig& config) {
  const ModelConfig tower = config.section("vision_config");
  Architecture::Vision vision =
      with_qwen_keys(tower, {.hidden = tower.size("hidden_size", 1152),
                             .intermediate = tower.size("intermediate_size", 4304),
                             .layers = 27,
                             .patch = 16,
                             .activation = tower.activation("hidden_act", "gelu_pytorch_tanh"),
                             .least_pixels = 65'536,
                             .most_pixels = 16'777'216});
  std::vector<int64_t> deep_layers;  // Qwen3.5 has none, whatever its config says, and is mostly given text
  if (config.word("model_type", "").starts_with("qwen3_vl")) {
    deep_layers = read_layer_list(tower, "deepstack_visual_indexes", {8, 16, 24}, most_layers);
    vision.usually_sees_images = true;
  }
  vision.parts = {{"model.visual", build<Qwen3Tower>(tower.size("num_position_embeddings", 2304), deep_layers)}};
  return vision;
}

}  // namespace willfit
