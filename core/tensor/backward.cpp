// PyTorch's autograd engine (torch/csrc/autograd/engine.cpp), as far as it makes and frees tensors.
#include <algorithm>
#include <utility>
#include <vector>

#include "tensor/autograd.h"
#include "tensor/op.h"

namespace willfit {
namespace {

void count_dependencies(Node& root) {
  std::vector<Node*> stack{&root};
  while (!stack.empty()) {
    const Node* node = stack.back();
    stack.pop_back();
    for (int i = 0; i < Node::max_inputs; ++i) {
      if (Node* input = node->input(i); input && input->waiting_for++ == 0) stack.push_back(input);
    }
  }
}

void accumulate_into_leaf(Backward& step) {
  const Tensor& leaf = step.node.leaf;
  if (leaf->grad) {
    step.runtime.work.bytes_moved += 2 * static_cast<double>(leaf.layout().bytes());
  } else {
    const bool can_steal = step.grad->references == 1 && step.grad.layout().contiguous;
    leaf->grad = can_steal ? step.grad : step.temporary({step.node.shape, step.node.dtype});
    if (leaf->is_weight) {
      leaf->grad.relabel({.op = "gradient", .owner = leaf->storage->label.owner, .part = Part::gradients});
    }
  }
  step.grad.reset();
  if (leaf->on_gradient) (*leaf->on_gradient)();
}

void bring_back(Saved& saved, Runtime& runtime) {
  if (!saved.storage || !saved.storage->memory->is_host()) return;
  runtime.count_copy(saved.storage->bytes, *saved.storage->memory, runtime.context());
  saved.storage = runtime.empty({{saved.storage->bytes}, DType::uint8}, saved.storage->label)->storage;
}

void call(Backward& step) {
  Node& node = step.node;
  if (!node.fuses) write(step.grad);
  if (step.grad && !node.fuses) step.runtime.work.bytes_moved += static_cast<double>(step.grad.layout().bytes());
  if (node.leaf) {
    accumulate_into_leaf(step);
    return;
  }
  for (Saved* saved = node.saved; saved; saved = saved->next) {
    if (saved->source && !saved->source->started) recompute(*saved->source);
    if (step.runtime.offload.everything) bring_back(*saved, step.runtime);
    if (saved->storage && !node.fuses) step.runtime.work.bytes_moved += static_cast<double>(saved->storage->bytes);
  }
  node.backward(node.closure.data(), step);
  // A recomputed tensor was handed over to the call, so it dies before the results are checked.
  for (Saved* saved = node.saved; saved; saved = saved->next) {
    if (saved->source) saved->storage.reset();
  }
}

// validate_outputs: undoes broadcasting and type promotion.
void reduce_and_cast(Backward& step, int index) {
  const Tensor& result = step.results[index];
  const Node& input = *step.node.input(index);
  if (input.collects) return;
  if (result.shape() != input.shape) step.make(index, {input.shape, result.dtype()});
  if (result.dtype() != input.dtype) step.make(index, layout_like(result.layout(), input.dtype));
}

// InputBuffer::add. It adds in place only into a tensor that nothing else can see.
void receive(Node& node, Tensor gradient) {
  if (node.collects) {
    if (!node.fuses) write(gradient);
    node.add_saved().storage = gradient->storage;
    return;
  }
  if (node.scope.compiled_at == 0) write(gradient);
  if (!node.grad) {
    node.grad = std::move(gradient);
    return;
  }
  const Tensor& sum = node.grad;
  Runtime& runtime = *node.runtime;
  if (node.scope.compiled_at > 0) {
    const auto part = counted_as(runtime, node.of_weight ? Part::gradients : node.scope.part);
    const std::array operands{sum->storage.get(), gradient->storage.get()};
    const Layout layout = elementwise_layout(sum.layout(), gradient.layout(), node.dtype);
    node.grad = fuse(runtime, layout, "sum of gradients", operands, false);
    return;
  }
  runtime.work.bytes_moved += 2 * static_cast<double>(sum.layout().bytes());
  if (sum->references == 1 && !sum->is_view && sum->storage->references == 1 && sum.layout().dense()) return;
  const auto part = counted_as(runtime, node.of_weight ? Part::gradients : node.scope.part);
  node.grad = runtime.empty(elementwise_layout(sum.layout(), gradient.layout(), node.dtype), "sum of gradients");
}

class Engine {
 public:
  void run(Counted<NodeHeader> root) {
    ready_.push_back(std::move(root));
    while (!ready_.empty()) {
      std::ranges::pop_heap(ready_, {}, sequence);
      const Counted<NodeHeader> node = std::move(ready_.back());
      ready_.pop_back();
      evaluate(static_cast<Node&>(*node));
    }
  }

 private:
  static int64_t sequence(const Counted<NodeHeader>& node) { return static_cast<Node&>(*node).sequence; }

  void evaluate(Node& node) {
    Backward step(node);
    step.runtime.scope = node.scope;
    step.runtime.scope.gradient = true;
    step.runtime.scope.fuses = node.fuses;
    if (step.grad || node.collects) call(step);
    for (int i = 0; i < Node::max_inputs; ++i) {
      if (step.results[i]) reduce_and_cast(step, i);
    }
    step.grad.reset();
    node.release_saved();
    node.recomputation.reset();

    for (int i = 0; i < Node::max_inputs; ++i) {
      Node* input = node.input(i);
      if (!input) continue;
      if (step.results[i]) receive(*input, std::move(step.results[i]));
      if (input->leaf) write(input->grad);
      if (--input->waiting_for == 0) {
        ready_.push_back(node.inputs[i]);
        std::ranges::push_heap(ready_, {}, sequence);
      }
      node.inputs[i].reset();
    }
  }

  std::vector<Counted<NodeHeader>> ready_;
};

}  // namespace

void backward(const Tensor& root, const Tensor& gradient) {
  if (!root->grad_fn) return;
  Runtime& runtime = root.runtime();
  runtime.offload.copying = {};
  const Tensor first = gradient ? gradient : runtime.empty({root.shape(), root.dtype()}, "ones");
  const Scoped scope(runtime.scope, runtime.scope);
  const Scoped thread(runtime.in_backward, true);
  const Scoped autocast(runtime.autocast, std::nullopt);
  const auto grad_mode = no_grad(runtime);

  auto& node = static_cast<Node&>(*root->grad_fn);
  node.grad = first;
  count_dependencies(node);
  Engine().run(root->grad_fn);
}

}  // namespace willfit
