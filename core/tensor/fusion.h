// torch.compile, as far as it makes and frees tensors. Inductor fuses casts, pointwise ops and reductions into their
// readers, so such an op's result is only a formula until a kernel of its own, such as a matmul, needs it written.
#pragma once

#include <span>
#include <utility>

#include "tensor/runtime.h"

namespace willfit {

// The ops of a block form one graph, or with `compiles` false run eagerly. Inside another graph it is a graph break.
class CompiledGraph {
 public:
  CompiledGraph(Runtime& runtime, bool compiles);
  CompiledGraph(const CompiledGraph&) = delete;
  CompiledGraph& operator=(const CompiledGraph&) = delete;
  ~CompiledGraph();

 private:
  Runtime& runtime_;
  bool was_compiled_;
};

// A result of the current graph that takes no memory, and keeps its operands alive. Some may be null.
// A reduction is written at once.
Tensor fuse(Runtime& runtime, const Layout& layout, const char* op, std::span<Storage* const> operands, bool reduces);

// Gives a fused tensor its memory: that of an operand which nothing else reads, if there is one of its size.
void write(Storage& storage);
inline void write(const Tensor& tensor) {
  if (tensor && tensor->storage->formula) write(*tensor->storage);
}

// A tensor enters or leaves a graph, which therefore cannot write over it. It may be undefined.
void hand_over(const Tensor& tensor);

// Keeps what backward needs to have this tensor: itself, or the operands that it can be computed from again.
void keep_cheapest(Storage& storage);

// The storage that already holds this cast, if any: the graph makes each once, and drops one that undoes another.
Storage* known_cast(const Tensor& x, DType dtype);

// Autograd gives a graph a gradient of zeros for each result that the loss does not depend on.
// `holds` keeps it until the graph's backward ends. Rebind `loss` to the result.
Tensor with_zero_gradient(const Tensor& loss, const Tensor& unused, bool holds);

// `torch.compile(function)()`, for a function of tensors that gives one.
template <typename Function>
Tensor compiled(bool is_on, Runtime& runtime, Function&& function) {
  if (!is_on) return std::forward<Function>(function)();
  const CompiledGraph graph(runtime, true);
  Tensor result = std::forward<Function>(function)();
  hand_over(result);
  return result;
}

}  // namespace willfit
