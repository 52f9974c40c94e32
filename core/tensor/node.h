#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tensor/tensor.h"

namespace willfit {

class Backward;
struct Saved;

// Where new tensors go and what they are called. A node's backward runs in the scope of its forward.
struct Scope {
  Context* context = nullptr;
  int32_t owner = 0;
  Part part = Part::activations;
  bool gradient = false;
  bool fuses = false;       // ops that can be fused are
  int64_t compiled_at = 0;  // the sequence number with which a compiled graph began; 0 outside one
};

// What a checkpoint needs to run its function again.
struct Recomputation {
  int32_t references = 0;
  std::function<Tensor(const Tensor&)> function;
  Tensor input;
  Scope scope;
  std::optional<DType> autocast;
  std::vector<Saved*> slots;  // non-reentrant: what the function saved, in order; null once its node has gone
  size_t filled = 0;
  bool started = false;
};
void destroy(Recomputation* recomputation);

// A tensor that a node keeps for its backward. Inside a non-reentrant checkpoint it is empty until recomputed.
struct Saved {
  Counted<Storage> storage;
  Counted<Recomputation> source;
  size_t slot = 0;
  Saved* next = nullptr;
};

// One step of backward. It has one output, and up to three inputs.
struct Node : NodeHeader {
  static constexpr int max_inputs = 3;
  static constexpr size_t closure_size = 32;

  Node(Runtime& owner, const char* op, const Scope& current, int64_t order)
      : sequence(order), runtime(&owner), name(op), scope(current) {}

  int32_t waiting_for = 0;  // nodes that have yet to pass it a gradient
  int64_t sequence;         // the newest ready node runs first
  Runtime* runtime;
  const char* name;
  Scope scope;
  std::array<Counted<NodeHeader>, max_inputs> inputs;
  Saved* saved = nullptr;
  Tensor grad;  // the sum of the gradients received so far

  // The output, to which gradients are reduced and cast.
  Shape shape;
  DType dtype{};
  bool of_weight = false;
  bool fuses = false;     // its backward is part of its readers' kernels
  bool collects = false;  // holds the gradients that it receives side by side, as the backward of `split` does

  void (*backward)(const void* closure, Backward& step) = nullptr;
  alignas(int64_t) std::array<std::byte, closure_size> closure{};
  Tensor leaf;                           // for the node that accumulates into a leaf's `grad`
  int32_t graph = 0;                     // for the same: the graph that it belongs to
  Counted<Recomputation> recomputation;  // for a reentrant checkpoint

  Node* input(int index) const { return static_cast<Node*>(inputs[index].get()); }
  Saved& add_saved();
  void release_saved();
};

}  // namespace willfit
