// What the towers share. Each is in a file of its own.
#pragma once

#include "models/blueprint.h"
#include "models/module.h"

namespace willfit {

// From a batch's pixels to one row of features for each image token.
class Tower : public Module {
 protected:
  explicit Tower(const Blueprint& outer);

  const Architecture::Vision& vision;
  Architecture shapes;  // the tower's own, for the blocks that it shares with language models
  ModelCode code;
  const Blueprint plan;
};

// SigLIP, and Gemma 3's map from its patches to tokens.
Slot siglip_tower(const Blueprint& plan);
Slot gemma_projector(const Blueprint& plan, const Architecture::Vision& vision);
// Qwen2-VL's and Qwen2.5-VL's, which end in a projector of their own.
Slot qwen_tower(const Blueprint& plan);

// As the processor makes them, for one image in each row.
Layout pixel_layout(const Architecture::Vision& vision, int64_t rows, int64_t image_tokens);

// `inputs_embeds.masked_scatter(image_mask, features)`
Tensor with_image_features(const Tensor& embedded, const Tensor& features, const ModelCode& code);

// Whether a dotted path lies in a tower or its projector.
bool is_vision(std::string_view path);

}  // namespace willfit
