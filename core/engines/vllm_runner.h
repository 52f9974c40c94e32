#pragma once

#include <cstdint>
#include <vector>

#include "engines/vllm_options.h"
#include "models/architecture.h"
#include "tensor/runtime.h"

namespace willfit {

// vLLM's model runner: the tensors of one step, from the embedding to the sampled tokens.
class VllmRunner {
 public:
  VllmRunner(const Vllm& options, const Architecture& model, Runtime& runtime)
      : options_(options), model_(model), runtime_(runtime) {}

  // What it keeps for its inputs.
  void make_buffers();
  // The pass by which the engine sizes its pool.
  void profile();
  void step(int64_t tokens, int64_t sequences, const Sampling& sampling);

 private:
  Tensor rows(int64_t count, int64_t width, const char* name);
  Tensor project(int64_t tokens, int64_t in, int64_t out, int64_t widest_part, const char* name);
  Tensor reduce(Tensor partial);
  Tensor forward(int64_t tokens);
  Tensor encode_media(const Architecture::Vision& vision);
  Tensor dense_mlp(int64_t tokens);
  Tensor expert_mlp(int64_t tokens);

  // In vllm_sampler.cpp.
  Tensor over_vocabulary(int64_t count, DType dtype, const char* name);
  Tensor compute_logits(int64_t count);
  Tensor log_softmax(int64_t count);
  void count_ranks(int64_t count);
  void apply_penalties(int64_t count);
  void filter_by_sorting(int64_t count);
  void draw(int64_t count, bool filters);
  void sample(int64_t count, const Sampling& sampling);
  void score_prompt(int64_t tokens);

  const Vllm& options_;
  const Architecture& model_;
  Runtime& runtime_;
  std::vector<Tensor> buffers_;
  std::vector<Tensor> expert_workspace_;
  Tensor filter_buffer_;
};

}  // namespace willfit
