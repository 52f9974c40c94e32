#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <array>
#include "base/pool.h"
#include "base/scoped.h"
#include "tensor/node.h"

namespace willfit {

// What the ops have cost, for estimates of time.
struct Work {
  double flops = 0;
  double bytes_moved = 0;      // within the card
  double bytes_sent = 0;       // to other cards
  double bytes_offloaded = 0;  // between the card and the host
};

// Where saved tensors wait for backward, if not on the card.
struct Offload {
  Memory* host = nullptr;
  bool everything = false;  // otherwise only the inputs of checkpoints
  // TRL's OffloadActivations lets go of a tensor five saves after it began to copy it.
  std::array<Tensor, 5> copying;
  size_t saves = 0;
};

// One simulated Python process: the arenas of its tensors, and the modes that torch keeps for a thread.
// It must outlive them all.
class Runtime {
 public:
  explicit Runtime(Context& context) : scope{.context = &context} {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  Context& context() const { return *scope.context; }

  // A new tensor in the current scope.
  Tensor empty(const Layout& layout, const char* op) { return empty(layout, label(op)); }
  Tensor empty(const Layout& layout, const Label& label);
  // The same in any memory.
  Tensor empty_in(Memory& memory, const Layout& layout, const Label& label);
  // A copy there, outside any graph.
  Tensor copy_to(Memory& memory, const Tensor& tensor);
  void count_copy(int64_t bytes, const Memory& from, const Memory& to);
  // A tensor with no memory yet, as on the `meta` device. `restore_memory` places it.
  Tensor meta(const Layout& layout, const Label& label);
  Tensor view(const Tensor& base, const Layout& layout);
  Label label(const char* op) const {
    return {.op = op, .owner = scope.owner, .part = scope.part, .gradient = scope.gradient};
  }

  // A kernel's own temporary, taken and returned at once.
  void scratch(int64_t bytes, const char* op);
  void use_blas() const {
    if (!stopped) context().use_blas(in_backward);
  }

  // What follows is a new compiled graph, or eager code.
  void enter_graph(bool compiles) {
    scope.fuses = compiles;
    scope.compiled_at = compiles ? next_sequence++ : 0;
  }

  Scope scope;
  bool grad_enabled = true;
  bool in_backward = false;
  std::optional<DType> autocast;
  int autocast_depth = 0;
  std::vector<Tensor> autocast_cached;  // the weights that have an `autocast_copy`
  Recomputation* checkpoint = nullptr;  // the non-reentrant one whose function is running
  // PyTorch abandons a recomputation once it has all that it needs. Here the rest runs without taking memory.
  bool stopped = false;
  bool linears_save_input = false;                              // zero.Init's do, even when they are frozen
  const std::function<void(const Tensor&)>* on_save = nullptr;  // told of each tensor that is saved for backward
  int32_t graph = 0;
  uint16_t kernels = 0;  // that cannot be fused. It wraps around
  int64_t next_sequence = 1;
  Work work;

  Pool<Storage> storages;
  Pool<Formula> formulas;
  Pool<TensorData> tensors;
  Pool<Node> nodes;
  Pool<Saved> saved;
  std::vector<Node*> dying;
  bool destroying = false;
  Offload offload;  // after the pools, since it holds tensors
};

// `with torch.no_grad()`.
inline Scoped<bool> no_grad(Runtime& runtime) { return {runtime.grad_enabled, false}; }

// Counts the tensors made in a block under another part.
inline Scoped<Part> counted_as(Runtime& runtime, Part part) { return {runtime.scope.part, part}; }

}  // namespace willfit
