// The towers of transformers' modeling_clip.py and modeling_pixtral.py, and the projectors of LLaVA and Mistral 3.
#include "base/error.h"
#include "base/text.h"
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/blocks/vision.h"
#include "models/towers/towers.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// All its layers run, and the projector reads the result of one of them.
class TappedTower : public Tower {
 protected:
  // Of the hidden states, which start with the first layer's input.
  TappedTower(const Blueprint& outer, bool has_bias, int64_t tapped) : Tower(outer, has_bias), tapped_(tapped) {}

  Tensor tap(const Module& layers, Tensor x, Pass& pass, const Pass& outer) const {
    std::vector<Tensor> states{x};
    Tensor tapped = x;
    int64_t index = 0;
    for (const Child& layer : layers.children) {
      x = (*layer.slot)(x, pass);
      if (++index == tapped_) tapped = x;
      if (code.towers_keep_every_state) states.push_back(x);
    }
    if (!code.towers_keep_every_state) states = {tapped, x};
    if (outer.tower_outputs) outer.tower_outputs->insert(outer.tower_outputs->end(), states.begin(), states.end());
    return tapped;
  }

 private:
  int64_t tapped_;
};

class ClipTower : public TappedTower {
 public:
  ClipTower(const Blueprint& outer, int64_t tapped)
      : TappedTower(outer, true, tapped),
        patches_(add_child("embeddings.patch_embedding", patch_convolution())),
        first_token_(add_parameter(plan.runtime, "embeddings.class_embedding", {{1, 1, vision.hidden}, plan.dtype},
                                   Parameter::Kind::vector)),
        positions_(add_child("embeddings.position_embedding", std::make_unique<Embedding>(plan, vision.patches + 1))),
        norm_(add_child("pre_layrnorm", make_norm(plan, Norm::Kind::layer))),
        layers_(add_child("encoder.layers", stack_of_layers(plan, [this](int) { return clip_layer(plan); }))) {
    add_child("post_layernorm", make_norm(plan, Norm::Kind::layer));  // for the first token, which nothing reads
  }

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    Pass pass = inner_pass(outer);
    Tensor x = embed(pixels, pass);
    x = (*norm_)(x, pass);
    x = tap(*layers_, x, pass, outer);
    return x.size(1) == vision.tokens ? x : slice(x, 1, vision.tokens);
  }

 private:
  Tensor embed(const Tensor& pixels, Pass& pass) const {
    const Tensor patches = convolve(patches_, pixels, pass);
    const Tensor all = cat(expand(first_token_, patches.shape().with(1, 1)), patches, 1);
    return add(all, (*positions_)(plan.runtime.empty({{1, all.size(1)}, DType::int64}, "position indexes"), pass));
  }

  Slot& patches_;
  const Tensor& first_token_;
  Slot& positions_;
  Slot& norm_;
  Slot& layers_;
};

// All patches of a batch form one row. Without FlashAttention, one mask over that row keeps the images apart.
class PixtralTower : public TappedTower {
 public:
  PixtralTower(const Blueprint& outer, int64_t tapped, int64_t places)
      : TappedTower(outer, false, tapped),
        patches_(add_child("patch_conv", patch_convolution())),
        norm_(add_child("ln_pre", make_norm(plan, Norm::Kind::rms))),
        layers_(add_child("transformer.layers", stack_of_layers(plan, [this](int) { return layer(); }))) {
    if (!code.tower_stores_rope_table) return;
    add_parameter(plan.runtime, "patch_positional_embedding.inv_freq", {{places, shapes.head_width}, DType::float32},
                  Parameter::Kind::buffer);
  }

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    Pass pass = inner_pass(outer);
    const int64_t count = pixels.size(0) * pixels.size(1);
    const Tensor by_image = convolve(patches_, pixels, pass);
    Tensor x = clone(reshape(by_image, {1, count, vision.hidden}));
    x = (*norm_)(x, pass);
    const Layout rotation({1, 1, count, shapes.head_width}, x.dtype());
    pass.full.cos = plan.runtime.empty(rotation, "cos");
    pass.full.sin = plan.runtime.empty(rotation, "sin");
    if (code.attention != AttentionKind::flash) {
      const auto part = counted_as(plan.runtime, Part::attention);
      pass.full.mask = plan.runtime.empty({{1, 1, count, count}, x.dtype()}, "mask");
    }
    return tap(*layers_, x, pass, outer);
  }

 private:
  Slot layer() const {
    return decoder_layer(plan, {.attention = attention(plan, 0),
                                .mlp = gated_mlp(plan, vision.intermediate),
                                .attention_name = "attention",
                                .mlp_name = "feed_forward",
                                .norm_names = {"attention_norm", "ffn_norm"}});
  }

  Slot& patches_;
  Slot& norm_;
  Slot& layers_;
};

class LlavaProjector : public Module {
 public:
  // Mistral 3's first norms the patches, and merges those of each token.
  LlavaProjector(const Blueprint& plan, Activation activation, bool has_bias, bool merges) : activation_(activation) {
    const Architecture::Vision& vision = vision_of(plan);
    if (merges) {
      merged_width_ = vision.hidden * vision.merge * vision.merge;
      norm_ = &add_child("norm", std::make_unique<Norm>(plan, Norm::Kind::rms, vision.hidden));
      merger_ = &add_child("patch_merger.merging_layer", make_linear(plan, merged_width_, vision.hidden));
    }
    first_ = &add_child("linear_1", make_linear(plan, vision.hidden, plan.model.hidden, has_bias));
    second_ = &add_child("linear_2", make_linear(plan, plan.model.hidden, plan.model.hidden, has_bias));
  }

 protected:
  Tensor forward(const Tensor& patches, Pass& pass) override {
    const Tensor x = merger_ ? merged(patches, pass) : patches;
    Tensor y = (**first_)(x, pass);
    y = activate(activation_, y);
    return (**second_)(y, pass);
  }

 private:
  Tensor merged(const Tensor& patches, Pass& pass) const {
    const Tensor normed = (**norm_)(patches, pass);
    const Tensor unfolded = clone(reshape(normed, {normed.elements() / merged_width_, merged_width_}));
    return (**merger_)(clone(unfolded), pass);
  }

  Activation activation_;
  int64_t merged_width_ = 0;
  Slot* norm_ = nullptr;
  Slot* merger_ = nullptr;
  Slot* first_ = nullptr;
  Slot* second_ = nullptr;
};

int64_t read_tapped_state(const ModelConfig& config, int64_t usual, int64_t layers) {
  const int64_t index = config.size("vision_feature_layer", usual, layers, -layers - 1);
  return index < 0 ? index + layers + 1 : index;
}

Architecture::Vision read_clip(const ModelConfig& config, const ModelConfig& tower) {
  // Without a vision_config the class takes ViT-L/14 at 336 pixels, and with one the defaults of CLIP's.
  const bool is_large = !config.has("vision_config");
  Architecture::Vision vision{.hidden = tower.size("hidden_size", is_large ? 1024 : 768),
                              .intermediate = tower.size("intermediate_size", is_large ? 4096 : 3072),
                              .layers = tower.size("num_hidden_layers", is_large ? 24 : 12, most_layers),
                              .heads = tower.size("num_attention_heads", is_large ? 16 : 12),
                              .patch = tower.size("patch_size", is_large ? 14 : 32, 4096),
                              .activation = tower.activation("hidden_act", "quick_gelu")};
  const int64_t side = tower.size("image_size", is_large ? 336 : 224, 1 << 16, vision.patch) / vision.patch;
  vision.patches = std::max<int64_t>(side * side, 1);
  vision.tokens = vision.patches + (config.word("vision_feature_select_strategy", "default") == "full" ? 1 : 0);
  vision.parts = {{"model.vision_tower.vision_model", build<ClipTower>(read_tapped_state(config, -2, vision.layers))}};
  return vision;
}

Architecture::Vision read_pixtral(const ModelConfig& config, const ModelConfig& tower, int64_t usual_state) {
  const int64_t side = tower.size("image_size", 1024, 1 << 16);
  Architecture::Vision vision{.hidden = tower.size("hidden_size", 1024),
                              .intermediate = tower.size("intermediate_size", 4096),
                              .layers = tower.size("num_hidden_layers", 24, most_layers),
                              .heads = tower.size("num_attention_heads", 16),
                              .patch = tower.size("patch_size", 16, 4096),
                              .activation = tower.activation("hidden_act", "gelu"),
                              .has_gated_mlp = true,
                              .sizing = Architecture::Vision::Sizing::by_long_side,
                              .most_pixels = side * side};
  const int64_t places = (side / vision.patch) * (side / vision.patch);
  vision.parts = {
      {"model.vision_tower", build<PixtralTower>(read_tapped_state(config, usual_state, vision.layers), places)}};
  return vision;
}

Architecture::Vision with_projector(Architecture::Vision vision, const ModelConfig& config, bool is_mistrals) {
  vision.parts.push_back({"model.multi_modal_projector",
                          build<LlavaProjector>(config.activation("projector_hidden_act", "gelu"),
                                                config.flag("multimodal_projector_bias", !is_mistrals), is_mistrals)});
  return vision;
}

}  // namespace

Architecture::Vision read_llava_tower(const ModelConfig& config) {
  const ModelConfig tower = config.section("vision_config");
  const std::string type = tower.word("model_type", "clip_vision_model");
  if (!has_word("clip_vision_model pixtral", type)) {
    throw NotModelled(text("the tower '{}' is not modelled yet. LLaVA's are: clip_vision_model, pixtral", type),
                      tower.where("model_type"));
  }
  Architecture::Vision vision = type == "pixtral" ? read_pixtral(config, tower, -2) : read_clip(config, tower);
  vision.usually_sees_images = true;
  return with_projector(std::move(vision), config, false);
}

Architecture::Vision read_mistral3_tower(const ModelConfig& config) {
  Architecture::Vision vision = read_pixtral(config, config.section("vision_config"), -1);
  vision.merge = config.size("spatial_merge_size", 2, 64);
  return with_projector(std::move(vision), config, true);
}

}  // namespace willfit
