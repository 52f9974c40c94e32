// transformers' modeling_siglip.py, and the projector of modeling_gemma3.py.
#include "models/blocks/decoder.h"
#include "models/blocks/vision.h"
#include "models/towers/towers.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

using Kind = Parameter::Kind;

class PatchEmbeddings : public Module {
 public:
  PatchEmbeddings(const Blueprint& plan, const Architecture::Vision& vision)
      : weight_(add_parameter(plan.runtime, "patch_embedding.weight",
                              {{vision.hidden, vision.patch_width()}, plan.dtype}, Kind::matrix)),
        bias_(add_parameter(plan.runtime, "patch_embedding.bias", {{vision.hidden}, plan.dtype}, Kind::vector)),
        positions_(add_parameter(plan.runtime, "position_embedding.weight",
                                 {{vision.patches, vision.hidden}, plan.dtype}, Kind::embedding)) {}

 protected:
  // A convolution whose stride is its size is a linear over patches.
  Tensor forward(const Tensor& pixels, Pass& /*pass*/) override {
    const Tensor patches = linear(to(pixels, weight_.dtype()), weight_, bias_);
    return add(patches, clone(positions_));
  }

 private:
  const Tensor& weight_;
  const Tensor& bias_;
  const Tensor& positions_;
};

class SiglipTower : public Tower {
 public:
  explicit SiglipTower(const Blueprint& outer)
      : Tower(outer),
        embeddings_(add_child("embeddings", std::make_unique<PatchEmbeddings>(plan, vision))),
        layers_(add_child("encoder.layers", stack_of_layers(plan, [this](int) { return clip_layer(plan); }))),
        norm_(add_child("post_layernorm", make_norm(plan, Norm::Kind::layer))) {}

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    Pass pass = inner_pass(outer);
    const Tensor embedded = (*embeddings_)(pixels, pass);
    const Tensor states = (*norm_)((*layers_)(embedded, pass), pass);
    if (outer.tower_outputs) outer.tower_outputs->push_back(states);
    return states;
  }

 private:
  Slot& embeddings_;
  Slot& layers_;
  Slot& norm_;
};

class GemmaProjector : public Module {
 public:
  explicit GemmaProjector(const Blueprint& plan) : GemmaProjector(plan, vision_of(plan)) {}
  GemmaProjector(const Blueprint& plan, const Architecture::Vision& vision)
      : tokens_(vision.tokens),
        weight_(add_parameter(plan.runtime, "mm_input_projection_weight",
                              {{vision.hidden, plan.model.hidden}, plan.dtype}, Kind::matrix)),
        norm_(add_child("mm_soft_emb_norm", std::make_unique<Norm>(plan, Norm::Kind::rms_in_float, vision.hidden))) {}

 protected:
  Tensor forward(const Tensor& patches, Pass& pass) override {
    const Tensor by_channel = clone(patches);
    Op pool("avg_pool2d", by_channel);
    pool.save(by_channel);
    const Tensor pooled = pool.finish(pool.empty({patches.shape().with(1, tokens_), patches.dtype()}),
                                      [](Backward& step) { step.make(0); });
    return addmm((*norm_)(pooled, pass), weight_, {});
  }

 private:
  int64_t tokens_;
  const Tensor& weight_;
  Slot& norm_;
};

}  // namespace

Architecture::Vision read_gemma3_tower(const ModelConfig& config) {
  const ModelConfig tower = config.section("vision_config");
  const int64_t patch = tower.size("patch_size", 16, 4096);
  const int64_t side = tower.size("image_size", 224, 1 << 16) / patch;
  return {.hidden = tower.size("hidden_size", 768),
          .intermediate = tower.size("intermediate_size", 3072),
          .layers = tower.size("num_hidden_layers", 12, most_layers),
          .heads = tower.size("num_attention_heads", 12),
          .patch = patch,
          .patches = side * side,
          .tokens = config.size("mm_tokens_per_image", 256),
          .tokens_see_each_other = true,
          .parts = {{"model.vision_tower.vision_model", build<SiglipTower>()},
                    {"model.multi_modal_projector", build<GemmaProjector>()}}};
}

}  // namespace willfit
