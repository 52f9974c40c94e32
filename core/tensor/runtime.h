#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/pool.h"
#include "base/scoped.h"
#include "tensor/node.h"

namespace willfit {

// What the ops have cost, for estimates of time.
struct Work {
  double flops = 0;
  double bytes_moved = 0;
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
  // The same with no memory yet, as on the `meta` device. `restore_memory` places it.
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

  Scope scope;
  bool grad_enabled = true;
  bool in_backward = false;
  std::optional<DType> autocast;
  int autocast_depth = 0;
  std::vector<Tensor> autocast_cached;  // the weights that have an `autocast_copy`
  Recomputation* checkpoint = nullptr;  // the non-reentrant one whose function is running
  // PyTorch abandons a recomputation once it has all that it needs. Here the rest runs without taking memory.
  bool stopped = false;
  int32_t graph = 0;
  int64_t next_sequence = 0;
  Work work;

  Pool<Storage> storages;
  Pool<TensorData> tensors;
  Pool<Node> nodes;
  Pool<Saved> saved;
  std::vector<Node*> dying;
  bool destroying = false;
};

// `with torch.no_grad()`.
inline Scoped<bool> no_grad(Runtime& runtime) { return {runtime.grad_enabled, false}; }

// Counts the tensors made in a block under another part.
inline Scoped<Part> counted_as(Runtime& runtime, Part part) { return {runtime.scope.part, part}; }

}  // namespace willfit
