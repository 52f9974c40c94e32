// How images enter a language model, and what the towers in towers/ share.
#pragma once

#include "models/blueprint.h"
#include "models/module.h"

namespace willfit {

// From a batch's pixels to one row of features for each image token.
class Tower : public Module {
 protected:
  explicit Tower(const Blueprint& outer, bool has_bias = true);

  // A convolution whose stride is its size is a linear over patches.
  Slot patch_convolution(bool has_bias = false) const;
  static Tensor convolve(const Slot& convolution, const Tensor& pixels, Pass& pass);
  // For the tower's own layers, with none of the language model's cache, masks and padding.
  static Pass inner_pass(const Pass& outer);

  const Architecture::Vision& vision;
  Architecture shapes;  // the tower's own, for the blocks that it shares with language models
  ModelCode code;
  const Blueprint plan;
};

// The layer of CLIP and SigLIP.
Slot clip_layer(const Blueprint& plan);

// What builds a module of this class, from the model's blueprint and these further arguments.
template <typename Kind, typename... Arguments>
auto build(const Arguments&... arguments) {
  return [=](const Blueprint& plan) -> Slot { return std::make_unique<Kind>(plan, arguments...); };
}

// As the processor makes them, for one image in each row.
Layout pixel_layout(const Architecture::Vision& vision, int64_t rows, int64_t image_tokens);

// The features of a batch's images, for as long as a language model's forward pass lasts.
class ImageInputs {
 public:
  // Runs the towers, and rebinds `embedded` to hold their features. It does nothing for a pass without images.
  ImageInputs(const ModelCode& code, Tensor& embedded, Pass& pass);

  // The result of a layer, with Qwen3-VL's features for that depth added to its image tokens.
  static Tensor deepened(const Tensor& x, size_t layer, const Pass& pass);

 private:
  Tensor features_;
  std::vector<Tensor> deep_features_;
  std::vector<Tensor> outputs_;
};

// Whether a dotted path lies in a tower or its projector.
bool is_vision(std::string_view path);
// Of those, what joins a tower to the language model.
bool is_projector(std::string_view path);

}  // namespace willfit
