#pragma once

#include <cstdint>
#include <vector>

#include "engines/engine_pass.h"
#include "engines/vllm_options.h"

namespace willfit {

// vLLM's model runner: the tensors of one step, from the embedding to the sampled tokens.
class VllmRunner {
 public:
  VllmRunner(const Vllm& options, const Architecture& model, const LayerShapes& shapes, Runtime& runtime);

  // What it keeps for its inputs.
  void make_buffers();
  // The pass by which the engine sizes its pool.
  void profile();
  void step(int64_t tokens, int64_t sequences, const Sampling& sampling);

 private:
  Tensor encode_media();
  void finish_step(int64_t tokens, int64_t sequences, const Sampling& sampling);

  // In vllm_sampler.cpp.
  Tensor over_vocabulary(int64_t count, DType dtype, const char* name) {
    return pass_.over_vocabulary(count, dtype, name);
  }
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
  EnginePass pass_;
  std::vector<Tensor> buffers_;
  Tensor filter_buffer_;
};

}  // namespace willfit
