#pragma once

#include <vector>

#include "engines/deployment.h"
#include "models/architecture.h"

namespace willfit {

// What one layer keeps on one rank: entries that grow with a request's tokens, or a state for each request.
struct CacheLayer {
  int64_t entry_bytes = 0;
  int64_t compression = 1;  // tokens to an entry
  int64_t window = 0;
  int64_t convolution_bytes = 0;
  int64_t state_bytes = 0;

  bool is_recurrent() const { return entry_bytes == 0; }
  bool operator==(const CacheLayer&) const = default;
};

// Those of the rank's pipeline stage. A layer that caches nothing is left out, and one with two caches is two.
std::vector<CacheLayer> cache_layers(const Deployment& options, const Architecture& model);
std::vector<CacheLayer> draft_cache_layers(const Deployment& options, const Architecture& model);

bool has_mixer(const Architecture& model, Mixer::Kind kind);

}  // namespace willfit
