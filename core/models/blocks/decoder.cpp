#include "models/blocks/decoder.h"

#include <utility>

#include "models/blocks/linear.h"
#include "models/blocks/positions.h"
#include "models/blocks/vision.h"
#include "models/causal_lm.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class PreNormLayer : public DecoderLayer {
 public:
  PreNormLayer(const Blueprint& plan, LayerParts parts)
      : drops_(plan.model.residual_dropout),
        attention_(add_child(parts.attention_name, std::move(parts.attention))),
        mlp_(add_child(parts.mlp_name, std::move(parts.mlp))),
        before_attention_(&add_child(parts.norm_names[0], make_norm(plan, parts.norm))),
        before_mlp_(&add_child(parts.norm_names[1], make_norm(plan, parts.norm))) {
    if (!parts.norms_outputs) return;
    after_attention_ = std::exchange(before_mlp_, &add_child("pre_feedforward_layernorm", make_norm(plan, parts.norm)));
    after_mlp_ = &add_child("post_feedforward_layernorm", make_norm(plan, parts.norm));
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor residual = branch(*before_attention_, attention_, after_attention_, x, pass);
    const Tensor scores = std::move(pass.scores);
    return branch(*before_mlp_, mlp_, after_mlp_, residual, pass);
  }

 private:
  Tensor branch(const Slot& before, const Slot& block, const Slot* after, const Tensor& x, Pass& pass) const {
    Tensor y = (*before)(x, pass);
    y = (*block)(y, pass);
    if (after) y = (**after)(y, pass);
    return add(x, dropout(y, drops_ && pass.training));
  }

  bool drops_;
  Slot& attention_;
  Slot& mlp_;
  Slot* before_attention_;
  Slot* before_mlp_;
  Slot* after_attention_ = nullptr;
  Slot* after_mlp_ = nullptr;
};

class RotaryBody : public Module {
 public:
  RotaryBody(const Blueprint& plan, const BodyParts& parts)
      : plan_(plan),
        scales_afterwards_(parts.scales_embedding && !plan.code.scales_inside_embedding),
        windows_rotate_apart_(parts.windows_rotate_apart),
        embedding_(add_child(
            "embed_tokens",
            std::make_unique<Embedding>(plan, plan.model.vocabulary, parts.scales_embedding && !scales_afterwards_))),
        layers_(add_child("layers", stack_of_layers(plan, parts.layer))),
        norm_(add_child("norm", make_norm(plan, parts.norm))) {}

 protected:
  Tensor forward(const Tensor& ids, Pass& outer) override {
    Pass pass = outer;  // masks and rotations end with this call
    Tensor embedded = (*embedding_)(ids, pass);
    const Tensor features = pass.sees_images ? pass.sees_images->image_features(pass) : Tensor();
    if (features) embedded = with_image_features(embedded, features, plan_.code);
    make_masks(plan_, embedded, pass);
    make_rotation(plan_, embedded, pass.batch, pass.full);
    if (windows_rotate_apart_) {
      make_rotation(plan_, embedded, pass.batch, pass.windowed);
    } else {
      pass.windowed.cos = pass.full.cos;
      pass.windowed.sin = pass.full.sin;
    }
    Tensor x = scales_afterwards_ ? mul_scalar(embedded) : embedded;
    return run_layers(plan_.model, *layers_, *norm_, std::move(x), pass);
  }

 private:
  const Blueprint& plan_;
  bool scales_afterwards_;
  bool windows_rotate_apart_;
  Slot& embedding_;
  Slot& layers_;
  Slot& norm_;
};

}  // namespace

Slot decoder_layer(const Blueprint& plan, LayerParts parts) {
  return std::make_unique<PreNormLayer>(plan, std::move(parts));
}

Slot rotary_body(const Blueprint& plan, const BodyParts& parts) { return std::make_unique<RotaryBody>(plan, parts); }

Slot stack_of_layers(const Blueprint& plan, const std::function<Slot(int)>& layer) {
  auto layers = std::make_unique<ModuleList>();
  for (int i = 0; i < plan.model.layers; ++i) layers->append(layer(i));
  return layers;
}

Tensor run_layers(const Architecture& model, const Module& layers, Module& norm, Tensor x, Pass& pass) {
  auto windowed = model.window_in_layer.begin();
  for (const Module::Child& layer : layers.children) {
    const Scoped other_mask((*windowed++ ? pass.full : pass.windowed).mask, {});  // so that no checkpoint keeps it
    pass.hand_back(x);
    x = (*layer.slot)(x, pass);
  }
  x = norm(x, pass);
  pass.hand_back(x);
  return x;
}

}  // namespace willfit
