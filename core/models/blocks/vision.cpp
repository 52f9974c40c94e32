#include "models/blocks/vision.h"

#include <algorithm>

#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/causal_lm.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// `inputs_embeds.masked_scatter(image_mask, features)`
Tensor with_image_features(const Tensor& embedded, const Tensor& features, const ModelCode& code) {
  if (code.counts_image_features) {
    const Tensor coordinates = features.runtime().empty({{features.elements(), 3}, DType::int64}, "nonzero");
    features.runtime().empty({features.shape(), embedded.dtype()}, "index");
  }
  Op op("masked_scatter", embedded, features);
  Tensor result = op.like(embedded);
  // CUDA's kernel makes the mask whole, and numbers its entries (IndexKernel.cu).
  const Tensor mask = op.empty({embedded.shape(), DType::boolean});
  op.empty({embedded.shape(), DType::int64});
  return op.finish(std::move(result), [](Backward& step) {
    step.make(0);
    step.make(1);
  });
}

}  // namespace

Tower::Tower(const Blueprint& outer, bool has_bias)
    : vision(outer.model.vision.value()),
      shapes{.hidden = vision.hidden,
             .intermediate = vision.intermediate,
             .layers = vision.layers,
             .heads = vision.heads,
             .key_heads = vision.heads,
             .head_width = vision.hidden / vision.heads,
             .rotary_width = vision.hidden / vision.heads,
             .activation = vision.activation,
             .qkv_bias = has_bias,
             .output_bias = has_bias,
             .mlp_bias = has_bias,
             .window_in_layer = {false}},
      code(outer.code),
      plan{shapes, code, outer.dtype, outer.runtime} {
  code.fuses_rope = code.stores_rope_tables = code.masks_in_every_layer = false;
}

Slot Tower::patch_convolution(bool has_bias) const {
  return make_linear(plan, vision.patch_width(), vision.hidden, has_bias, Linear::Form::convolution);
}

Tensor Tower::convolve(const Slot& convolution, const Tensor& pixels, Pass& pass) {
  return (*convolution)(to(pixels, parameters_of(*convolution).front()->tensor.dtype()), pass);
}

Pass Tower::inner_pass(const Pass& outer) { return {.training = outer.training, .adapters_on = outer.adapters_on}; }

Slot clip_layer(const Blueprint& plan) {
  return decoder_layer(plan, {.attention = attention(plan, 0, {.output_name = "out_proj"}),
                              .mlp = plain_mlp(plan, Linear::Form::standard, {"fc1", "fc2"}),
                              .norm = Norm::Kind::layer,
                              .norm_names = {"layer_norm1", "layer_norm2"}});
}

Layout pixel_layout(const Architecture::Vision& vision, int64_t rows, int64_t image_tokens) {
  const int64_t patches = vision.patches > 0 ? vision.patches : image_tokens * vision.merge * vision.merge;
  return {{rows, patches, vision.patch_width()}, DType::float32};
}

ImageInputs::ImageInputs(const ModelCode& code, Tensor& embedded, Pass& pass) {
  if (!pass.sees_images) return;
  pass.deep_features = &deep_features_;
  if (code.keeps_tower_outputs && !pass.tower_outputs) pass.tower_outputs = &outputs_;
  const Tensor by_image = pass.sees_images->image_features(pass);
  const auto joined = [&](const Tensor& x) { return pass.tower_outputs ? clone(x) : x; };
  features_ = to(joined(by_image), embedded.dtype());
  if (pass.image_features) pass.image_features->push_back(features_);
  embedded = with_image_features(embedded, features_, code);
  for (Tensor& entry : deep_features_) entry = joined(entry);
}

Tensor ImageInputs::deepened(const Tensor& x, size_t layer, const Pass& pass) {
  if (!pass.deep_features || layer >= pass.deep_features->size()) return x;
  const Tensor features = to((*pass.deep_features)[layer], x.dtype());
  Op op("add image features", x, features);
  Tensor result = op.like(x);
  const Tensor picked = op.like(features);
  op.like(features);
  return op.finish(std::move(result), [](Backward& step) {
    step.make(0);
    step.make(1);
    step.temporary(step.like_grad());
  });
}

bool is_projector(std::string_view path) {
  return path.find("projector") != std::string_view::npos || path.find("merger") != std::string_view::npos ||
         path.starts_with("model.embed_");
}

bool is_vision(std::string_view path) {
  constexpr std::array parts{"model.visual",       "model.vision_",        "model.multi_modal_projector",
                             "model.embed_vision", "model.audio_tower",    "model.embed_audio",
                             "vision_model",       "multi_modal_projector"};
  return std::ranges::any_of(parts, [&](const char* part) { return path.starts_with(part); });
}

}  // namespace willfit
