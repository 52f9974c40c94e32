#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engines/gguf.h"

namespace willfit {

// The tensors that llama.cpp places together.
struct GgmlLayer {
  std::vector<GgufTensor> tensors;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t key_width = 0;  // what a token adds to the cache, in elements. 0 where the layer has none of its own
  int64_t value_width = 0;
  int64_t state_width = 0;  // floats for each sequence, in a recurrent layer
  bool has_window = false;

  // By the end of its name, such as "attn_q.weight", or null.
  const GgufTensor* find(std::string_view role) const;
  int64_t bytes() const;
};

struct GgmlModel {
  std::string architecture;
  int64_t hidden = 0;
  int64_t vocabulary = 0;
  int64_t positions = 0;  // that it was trained for
  int64_t window = 0;
  int64_t experts_chosen = 0;
  int64_t parameters = 0;
  int64_t file_bytes = 0;
  int64_t projector_bytes = 0;  // a vision tower's weights
  GgmlLayer input;              // always on the host
  std::vector<GgmlLayer> layers;
  GgmlLayer head;  // with a copy of the embedding where the two are tied

  // Whether its graph is the one that is simulated. Otherwise that stands in for it.
  bool has_known_graph() const;
};

GgmlModel describe_model(const GgufHeader& header);

}  // namespace willfit
