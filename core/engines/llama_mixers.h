// The half of a layer that mixes its tokens, with the caches.
#pragma once

#include "engines/llama_ops.h"

namespace willfit {

class LlamaMixers : public LlamaOps {
 protected:
  using LlamaOps::LlamaOps;

  // Which tensors the layer has decides which kind it is.
  Id mix(Id x);

  Id positions_ = no_node;

 private:
  // Each kind of cache, whole or windowed, has inputs of its own.
  struct Cache {
    Id mask = no_node;
    Id key_cells = no_node;
    Id value_cells = no_node;
    // Of the last layer that wrote to it. A layer without keys of its own reads these.
    const GgmlLayer* layer = nullptr;
    Id keys = no_node;
    Id values = no_node;
  };

  Id attention(Id x);
  Id latent_attention(Id x);
  Id delta_net(Id x);
  Id other_mixer(Id x);

  Cache& cache() { return layer_->has_window ? window_cache_ : whole_cache_; }
  int64_t cached_elements(int64_t width) const;
  Id add_cache(int64_t bytes);
  Id rotated(Id x, const GgmlType& type);
  void add_cache_inputs();
  void store(Id queries, Id keys, Id values);
  Id attend(Id queries, int64_t result_bytes);

  Cache whole_cache_;
  Cache window_cache_;
};

}  // namespace willfit
