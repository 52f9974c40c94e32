// How an op is written. It states its output, what it saves and what its backward makes, in one place:
//
//   Tensor silu(const Tensor& x) {
//     Op op("silu", x);
//     op.save(x);
//     return op.finish(op.like(x), [](Backward& step) { step.make(0, step.like_grad()); });
//   }
//
// PyTorch saves inputs before the kernel runs and outputs after it. Keep that order: it decides where a
// recomputation stops. An op that Inductor can fuse is a `FusibleOp`.
#pragma once

#include <array>
#include <new>
#include <type_traits>
#include <utility>

#include "tensor/fusion.h"
#include "tensor/runtime.h"

namespace willfit {

// One call of an op. It records a node if an input needs a gradient.
class Op {
 public:
  // Later inputs may be undefined, as a missing bias is.
  Op(const char* name, const Tensor& first, const Tensor& second = {}, const Tensor& third = {})
      : Op(Kind::kernel, name, first, second, third) {}

  Node* node() const { return static_cast<Node*>(node_.get()); }
  bool needs_grad(int input) const { return node_ && node()->inputs[input]; }

  // `save_for_backward`.
  void save(const Tensor& tensor) const {
    if (node_ && tensor) save_for_backward(tensor);
  }
  // Keeps a tensor as an attribute of `ctx` does: a non-reentrant checkpoint cannot drop it.
  void keep(const Tensor& tensor) const {
    if (node_) node()->add_saved().storage = tensor->storage;
  }

  // A kernel's output. It counts one operation for each element, and the reading of the inputs.
  Tensor empty(const Layout& layout) {
    count(static_cast<double>(layout.elements));
    return fuses_ ? fused(layout) : runtime.empty(layout, name_);
  }
  Tensor like(const Tensor& tensor) { return empty(layout_like(tensor.layout(), tensor.dtype())); }
  void count(double flops) {
    if (runtime.stopped) return;
    runtime.work.flops += flops;
    runtime.work.bytes_moved += static_cast<double>(std::exchange(bytes_read_, 0));
  }

  // Ties the output to its backward, a lambda that captures only a few numbers.
  template <typename Function>
  Tensor finish(Tensor output, Function backward) {
    static_assert(std::is_trivially_copyable_v<Function> && sizeof(Function) <= Node::closure_size);
    if (!node_) return output;
    new (node()->closure.data()) Function(backward);
    node()->backward = [](const void* closure, Backward& step) { (*static_cast<const Function*>(closure))(step); };
    attach(output);
    return output;
  }

  Runtime& runtime;

 protected:
  enum class Kind : uint8_t { kernel, fusible, view };

  Op(Kind kind, const char* name, const Tensor& first, const Tensor& second, const Tensor& third)
      : runtime(first.runtime()),
        name_(name),
        fuses_(kind != Kind::kernel && runtime.scope.fuses),
        bytes_read_(fuses_ ? 0 : bytes_of(first) + bytes_of(second) + bytes_of(third)) {
    if (fuses_) {
      note_operands({&first, &second, &third});
    } else if (kind != Kind::view) {
      ++runtime.kernels;
      write(first);
      write(second);
      write(third);
    }
    if (runtime.grad_enabled && (first.requires_grad() || second.requires_grad() || third.requires_grad())) {
      record({&first, &second, &third});
    }
  }

 private:
  void note_operands(const std::array<const Tensor*, Node::max_inputs>& inputs);
  Tensor fused(const Layout& layout) const;
  static int64_t bytes_of(const Tensor& tensor) { return tensor ? tensor.layout().bytes() : 0; }
  void record(const std::array<const Tensor*, Node::max_inputs>& inputs);
  void save_for_backward(const Tensor& tensor) const;
  void attach(const Tensor& output);

  const char* name_;
  bool fuses_;
  int64_t bytes_read_;
  std::array<Storage*, Node::max_inputs> operands_{};
  int64_t elements_read_ = 0;
  Counted<NodeHeader> node_;
};

// Inside a compiled graph its outputs and its backward's take no memory until they are needed.
struct FusibleOp : Op {
  FusibleOp(const char* name, const Tensor& first, const Tensor& second = {}, const Tensor& third = {})
      : Op(Kind::fusible, name, first, second, third) {}
};

// It does not read its input.
struct ViewOp : Op {
  ViewOp(const char* name, const Tensor& x) : Op(Kind::view, name, x, {}, {}) {}
};

// One call of an op's backward. Gradients that are too wide or of another dtype are reduced and cast afterwards.
class Backward {
 public:
  explicit Backward(Node& running) : runtime(*running.runtime), node(running), grad(std::move(running.grad)) {}

  bool needs(int input) const { return static_cast<bool>(node.inputs[input]); }
  // Of an input that needs a gradient.
  const Shape& shape(int input) const { return node.input(input)->shape; }
  DType dtype(int input) const { return node.input(input)->dtype; }
  Layout like_grad() const { return layout_like(grad.layout(), grad.dtype()); }

  Tensor temporary(const Layout& layout) const {
    runtime.work.flops += static_cast<double>(layout.elements);
    return node.fuses ? fused(layout) : runtime.empty(layout, node.name);
  }

  // Makes an input's gradient, if it needs one.
  void make(int input, const Layout& layout) {
    if (!needs(input)) return;
    const auto part = counted_as(runtime, node.input(input)->of_weight ? Part::gradients : runtime.scope.part);
    results[input] = temporary(layout);
  }
  // The same, row-major and of the input's own shape and dtype.
  void make(int input) {
    if (needs(input)) make(input, {shape(input), dtype(input)});
  }
  // A saved tensor's memory, for a kernel that writes a gradient over it. 0 is the one saved last.
  Tensor overwrite(int from_last, const Layout& layout) const;
  void pass(int input, Tensor gradient) {
    if (needs(input)) results[input] = std::move(gradient);
  }

  Runtime& runtime;
  Node& node;
  Tensor grad;
  std::array<Tensor, Node::max_inputs> results;

 private:
  Tensor fused(const Layout& layout) const;
};

}  // namespace willfit
