#pragma once

#include <cstdint>
#include <vector>

#include "engines/cache_layers.h"
#include "engines/sglang_options.h"

namespace willfit {

// How SGLang divides what its share leaves (model_runner.py: init_memory_pool). Unlike vLLM's blocks, the pools for
// tokens, for windows and for recurrent states cannot borrow from one another.
class SglangPools {
 public:
  struct Sizes {
    int64_t tokens = 0;  // "max_total_num_tokens"
    int64_t window_tokens = 0;
    int64_t states = 0;
    int64_t guessed_states = 0;  // verifying keeps one for each guess of each running request
    int64_t most_requests = 0;   // "max_running_requests"
  };

  SglangPools(const Sglang& options, const Architecture& model);

  Sizes divide(int64_t bytes) const;
  // The size of each tensor, the draft's too.
  std::vector<int64_t> tensor_bytes(const Sizes& sizes) const;
  int64_t requests_held(const Sizes& sizes, int64_t tokens) const;
  // The least that `divide` needs for one request. No size is enough where a setting caps a pool below that.
  int64_t bytes_for(int64_t tokens) const;

 private:
  bool has_own_pool(const CacheLayer& layer) const;
  void size_states(Sizes& sizes, int64_t bytes) const;

  const Sglang& options_;
  std::vector<CacheLayer> layers_;
  double token_bytes_ = 0;  // with its part of the windows' pool
  int64_t state_bytes_ = 0;
  int64_t window_ = 0;
  bool has_full_layers_ = false;
};

}  // namespace willfit
