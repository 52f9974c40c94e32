// Layers that mix tokens through a state of fixed size, in place of attention.
#pragma once

#include "models/blueprint.h"
#include "models/config.h"

namespace willfit {

// The gated delta rule of Qwen3-Next and Qwen3.5.
struct DeltaShapes {
  int64_t key_heads = 0;
  int64_t key_width = 0;
  int64_t value_heads = 0;
  int64_t value_width = 0;
  int64_t kernel = 0;
  bool projects_together = false;  // Qwen3-Next's in_proj_qkvz and in_proj_ba

  int64_t keys() const { return key_heads * key_width; }
  int64_t values() const { return value_heads * value_width; }
  int64_t channels() const { return (2 * keys()) + values(); }
  Mixer mixer() const;
};

Slot gated_delta_net(const Blueprint& plan, const DeltaShapes& shapes);

struct MambaShapes {
  int64_t heads = 0;
  int64_t width = 0;   // of a head
  int64_t groups = 0;  // of heads, which share B and C
  int64_t state = 0;   // the width of B and of C
  int64_t kernel = 0;
  int64_t chunk = 0;
  bool convolution_bias = true;
  bool projection_bias = false;

  int64_t inner() const { return heads * width; }
  int64_t channels() const { return inner() + (2 * groups * state); }
  Mixer mixer() const;
};

// Mamba 2.
Slot mamba(const Blueprint& plan, const MambaShapes& shapes);

// For their families' readers.
inline constexpr int64_t most_in_state = 1 << 14;  // of heads, or of any width

// Which of `kinds` an entry of that list names. Each kind gives its names, the usual one first.
size_t layer_kind(const ModelConfig& config, std::string_view key, const Value& entry,
                  std::initializer_list<std::string_view> kinds);

// Attention in the layers that `layer_types` names, or else at that interval, and `recurrent` in the rest.
std::vector<Mixer> read_hybrid_layers(const ModelConfig& config, const Architecture& model, const Mixer& recurrent,
                                      int64_t attention_interval);

void require_multiple(const ModelConfig& config, std::string_view name, int64_t size, std::string_view key,
                      int64_t divisor);

}  // namespace willfit
