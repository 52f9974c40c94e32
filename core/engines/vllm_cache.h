#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "engines/cache_layers.h"
#include "engines/vllm_options.h"

namespace willfit {

// How vLLM cuts one rank's KV cache into blocks (v1/core/kv_cache_utils.py). Layers of one kind form groups, all of one
// size, and a block has a page for each layer of a group. Any group can take any block, so all pages are as large as
// the largest, which in a hybrid is the state of a recurrent layer.
class VllmCache {
 public:
  VllmCache(const Vllm& options, const Architecture& model);

  // Of a block, in each of the pool's tensors.
  const std::vector<int64_t>& page_bytes() const { return page_bytes_; }
  int64_t block_bytes() const { return block_bytes_; }
  int64_t block_tokens() const { return block_tokens_; }
  // V0 keeps recurrent states apart from its pool.
  int64_t separate_state_bytes() const { return separate_state_bytes_; }
  // For one sequence.
  int64_t blocks_for(int64_t tokens) const;
  int64_t bytes_for(int64_t tokens) const { return checked_product(blocks_for(tokens), block_bytes()); }
  // The engine refuses to start with fewer.
  int64_t least_blocks() const;
  // "GPU KV cache size", or the "# GPU blocks" of older releases in tokens.
  int64_t printed_tokens(int64_t blocks) const;

 private:
  struct Kind {
    CacheLayer layer;
    int64_t layers = 0;
    int64_t groups = 1;
    int64_t tokens = 0;  // in a block
  };

  void share_one_table(const std::vector<CacheLayer>& layers);
  void form_groups();
  int64_t largest_page() const;
  int64_t blocks_in_group(const Kind& kind, int64_t tokens) const;

  const Vllm& options_;
  std::vector<Kind> kinds_;
  std::vector<int64_t> page_bytes_;
  int64_t block_bytes_ = 0;
  int64_t block_tokens_;
  int64_t separate_state_bytes_ = 0;
};

}  // namespace willfit
