#pragma once

#include <cstdint>

#include "engines/vllm_options.h"
#include "models/architecture.h"
#include "tensor/layout.h"

namespace willfit {

// How vLLM cuts one rank's KV cache into blocks (v1/core/kv_cache_utils.py). Layers form groups of one size and one
// kind, full or windowed, and a block holds `block_tokens` tokens of one group.
class VllmCache {
 public:
  VllmCache(const Vllm& options, const Architecture& model);

  int64_t tensors() const { return group_size_; }
  Layout layout(int64_t blocks) const;
  int64_t block_bytes() const { return group_size_ * layout(1).bytes(); }
  // For one sequence.
  int64_t blocks_for(int64_t tokens) const;
  int64_t bytes_for(int64_t tokens) const { return checked_product(blocks_for(tokens), block_bytes()); }
  // "GPU KV cache size", or the "# GPU blocks" of older releases in tokens.
  int64_t printed_tokens(int64_t blocks) const;

 private:
  const Vllm& options_;
  int64_t window_;
  int64_t width_;  // of a token's keys
  int64_t group_size_;
  int64_t full_groups_ = 1;
  int64_t window_groups_ = 0;
};

// Of one rank.
inline int64_t layers_on_rank(const Vllm& options, const Architecture& model) {
  return ceil_div(model.layers, options.pipeline_parallel);
}
inline int64_t key_heads_on_rank(const Vllm& options, const Architecture& model) {
  return ceil_div(model.key_heads, options.tensor_parallel);
}

}  // namespace willfit
