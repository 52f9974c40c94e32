#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/value.h"
#include "models/architecture.h"

namespace willfit {

// A config.json, read with the defaults of its transformers class. A key of the wrong type is refused with its place.
class ModelConfig {
 public:
  static constexpr int64_t largest_width = int64_t{1} << 26;

  ModelConfig(const Value& document, std::string source);

  // For a key that is absent or null, these give `otherwise`.
  int64_t size(std::string_view key, int64_t otherwise, int64_t most = largest_width, int64_t least = 1) const;
  double number(std::string_view key, double otherwise) const;
  bool flag(std::string_view key, bool otherwise) const;
  std::string word(std::string_view key, std::string_view otherwise) const;
  Value::List list(std::string_view key) const;
  // One name, a list of them, or a list of such lists.
  std::vector<std::string> names(std::string_view key) const;
  ModelConfig section(std::string_view key) const;
  Activation activation(std::string_view key, std::string_view otherwise) const;

  // Some keys have a default that an explicit null turns off.
  bool is_null(std::string_view key) const;
  bool has(std::string_view key) const;
  std::string where(std::string_view key) const;

  const Value& document() const { return document_; }
  // For a section whose keys are not known beforehand.
  const Value::Map& entries() const;

 private:
  template <typename T>
  const T* typed(std::string_view key, std::string_view wanted) const;

  const Value& document_;
  std::string source_;
};

// "float32", "bfloat16" or "float16".
std::optional<DType> floating_dtype(std::string_view name);

// The defaults of a config class that has Llama's keys.
struct LlamaDefaults {
  int64_t vocabulary = 32000;
  int64_t hidden = 4096;
  int64_t intermediate = 11008;
  int64_t layers = 32;
  int64_t heads = 32;
  int64_t key_heads = 0;   // 0: as many as heads
  int64_t head_width = 0;  // 0: hidden / heads
  int64_t positions = 2048;
  bool tied_head = false;
};

inline constexpr int64_t most_layers = 2048;
inline constexpr int64_t most_experts = 4096;

// Reads the keys that most families share with Llama.
Architecture read_llama_keys(const ModelConfig& config, const LlamaDefaults& defaults);

// The same for GPT-2's names, such as `n_embd`.
Architecture read_gpt_keys(const ModelConfig& config, const LlamaDefaults& defaults, double usual_dropout);

// For a class that cuts the hidden size into `key` heads, each with its own keys and values.
void use_all_heads(const ModelConfig& config, Architecture& model, std::string_view key);

// Sets how much of each head is rotated.
void read_rotary_share(const ModelConfig& config, Architecture& model, double usual_share,
                       std::string_view key = "partial_rotary_factor");

// Sets the window, in the layers that `layer_types` names or else in those for which `by_default` holds.
void read_window(const ModelConfig& config, Architecture& model, int64_t usual_window,
                 const std::function<bool(int64_t layer)>& by_default);

}  // namespace willfit
