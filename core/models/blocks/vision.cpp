#include "models/blocks/vision.h"

#include "tensor/op.h"

namespace willfit {

Tower::Tower(const Blueprint& outer)
    : vision(outer.model.vision.value()),
      shapes{.hidden = vision.hidden,
             .intermediate = vision.intermediate,
             .layers = vision.layers,
             .heads = vision.heads,
             .key_heads = vision.heads,
             .head_width = vision.hidden / vision.heads,
             .rotary_width = vision.hidden / vision.heads,
             .activation = vision.activation,
             .mlp_bias = true},
      code(outer.code),
      plan{shapes, code, outer.dtype, outer.runtime} {
  code.fuses_rope = false;
}

Layout pixel_layout(const Architecture::Vision& vision, int64_t rows, int64_t image_tokens) {
  const int64_t patches = vision.patches > 0 ? vision.patches : image_tokens * vision.merge * vision.merge;
  return {{rows, patches, vision.patch_width()}, DType::float32};
}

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

bool is_vision(std::string_view path) {
  return path.starts_with("model.vision_tower") || path.starts_with("model.multi_modal_projector") ||
         path.starts_with("model.visual");
}

}  // namespace willfit
