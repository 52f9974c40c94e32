#pragma once

#include <array>
#include <optional>
#include <vector>

#include "models/module.h"

namespace willfit {

enum class OptimizerKind : uint8_t {
  adamw_loop,     // one parameter at a time
  adamw_foreach,  // torch's default on CUDA
  adamw_fused,
  adam_8bit,  // bitsandbytes, as are the paged ones
  paged_adam_8bit,
  paged_adam_32bit,
  sgd,        // without momentum, as Trainer makes it
  adafactor,  // transformers' own
  torchao_8bit,
  torchao_4bit,
  muon,  // for the layers' matrices, and AdamW for the rest
  rmsprop,
  galore,  // Adam over the gradients of the layers' matrices, projected to a low rank
  apollo,
  adam_mini,
  block_adam,  // BAdam: in fp32, for the one layer that trains
};

constexpr std::string_view name_of(OptimizerKind kind) {
  constexpr std::array names{"AdamW loop",
                             "AdamW foreach",
                             "AdamW fused",
                             "Adam 8-bit",
                             "paged Adam 8-bit",
                             "paged Adam 32-bit",
                             "SGD",
                             "Adafactor",
                             "torchao AdamW 8-bit",
                             "torchao AdamW 4-bit",
                             "Muon",
                             "RMSprop",
                             "GaLore",
                             "APOLLO",
                             "Adam-mini",
                             "BAdam"};
  return names[static_cast<size_t>(kind)];
}

constexpr bool uses_bitsandbytes(OptimizerKind kind) {
  return kind == OptimizerKind::adam_8bit || kind == OptimizerKind::paged_adam_8bit ||
         kind == OptimizerKind::paged_adam_32bit;
}

// Adam with state in the weights' dtype, for which another implementation may stand in.
constexpr bool is_plain_adam(OptimizerKind kind) { return kind <= OptimizerKind::adamw_fused; }

constexpr bool projects(OptimizerKind kind) { return kind == OptimizerKind::galore || kind == OptimizerKind::apollo; }

struct OptimizerOptions {
  // Transformer Engine's fused Adam, whose state need not have the weights' dtype.
  struct Precision {
    DType first_moment = DType::float32;
    DType second_moment = DType::float32;
    std::optional<DType> master;  // 16 bits wide where it holds only what bfloat16 drops
  };

  OptimizerKind kind = OptimizerKind::adamw_foreach;
  std::optional<Precision> precision;
  bool embeddings_keep_32_bit_state = false;  // under an 8-bit optimizer
  int64_t block = 256;                        // values that share a scale in torchao's state
  bool muon_takes_experts = false;
  int64_t rank = 0;                // of projected gradients
  bool steps_in_backward = false;  // each parameter, as soon as it has its gradient
};

// An optimizer over the trained parameters, in Trainer's two groups: with weight decay, and without.
class Optimizer {
 public:
  // State lies where its weight does, or in `host` if that is not on a card.
  Optimizer(const OptimizerOptions& options, const std::vector<Parameter>& trained, Memory& host);

  // `clip_grad_norm_`
  void clip() const;
  // State appears at a parameter's first step with a gradient.
  void step();
  // Where the options ask for that: steps the parameters that have a gradient by now, and drops it.
  void step_if_in_backward();
  // `load_state_dict`: all state appears at once. Gives its size.
  int64_t load_state();
  // `zero_grad(set_to_none=True)`
  void drop_gradients() const;
  std::vector<Tensor> state() const;

 private:
  struct Entry {
    Tensor weight;
    std::array<Tensor, 4> state;
    bool keeps_32_bit_state = false;
    bool is_orthogonalized = false;
    bool is_projected = false;
    bool started = false;
  };
  using Group = std::vector<Entry>;

  Tensor make(const Entry& entry, const Shape& shape, DType dtype, const char* name) const;
  void start(Entry& entry) const;
  void start_bitsandbytes(Entry& entry) const;
  void start_torchao(Entry& entry) const;
  void start_lean(Entry& entry) const;
  void step_lean(Group& group) const;
  void step_muon();
  void step_adamw(Group& group) const;
  void step_adafactor();

  OptimizerKind kind_;
  int64_t block_;
  int64_t rank_;
  bool steps_in_backward_;
  Memory* host_;
  std::optional<OptimizerOptions::Precision> precision_;
  std::array<Group, 2> groups_;
};

// Those that need a gradient.
std::vector<Parameter> trained_parameters(Module& model);

}  // namespace willfit
