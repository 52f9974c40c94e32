#pragma once

#include <cstdint>
#include <vector>

#include "engines/rank_weights.h"
#include "tensor/runtime.h"

namespace willfit {

// The tensors of an engine's pass from the embedding to the last hidden states. SGLang's models descend from vLLM's,
// so one pass serves both.
class EnginePass {
 public:
  struct Habits {
    bool compiles = false;
    int64_t kept_expert_tokens = 0;  // for which a workspace stays, once it is made
    int64_t context_tokens = 0;      // of a cached prompt, that latent attention expands at once
  };

  // All but the habits must outlive it.
  EnginePass(const Deployment& options, const Architecture& model, const LayerShapes& shapes, Runtime& runtime,
             Habits habits)
      : options_(options), model_(model), shapes_(shapes), runtime_(runtime), habits_(habits) {}

  // With the recurrent kernels left out, as in a pass that has no cache yet, unless it `mixes`.
  Tensor forward(int64_t tokens, bool mixes = true);
  // The tower's result for so many tokens of images, which go through it at once.
  Tensor encode_media(const Architecture::Vision& vision, int64_t tokens);
  Tensor rows(int64_t count, int64_t width, const char* name);
  Tensor over_vocabulary(int64_t count, DType dtype, const char* name);
  Tensor compute_logits(int64_t count);

 private:
  Tensor project(int64_t tokens, int64_t in, int64_t out, int64_t widest_part, const char* name);
  Tensor reduce(Tensor partial);
  Tensor attend(const Mixer& mixer, int64_t tokens);
  Tensor recur(const Mixer& mixer, int64_t tokens, bool mixes);
  Tensor dense_mlp(int64_t tokens, int64_t whole_width);
  Tensor expert_mlp(int64_t tokens);
  bool has_experts(int64_t layer) const;
  bool repeats_earlier_layer(int64_t layer) const;

  const Deployment& options_;
  const Architecture& model_;
  const LayerShapes& shapes_;
  Runtime& runtime_;
  Habits habits_;
  std::vector<Tensor> expert_workspace_;
};

}  // namespace willfit
