#include "tensor/op.h"

#include <cassert>
#include <limits>
#include "tensor/autograd.h"

namespace willfit {
namespace {

void describe_output(Node& node, const Tensor& output) {
  node.shape = output.shape();
  node.dtype = output.dtype();
  node.of_weight = output->is_weight;
}

// The node that takes a tensor's gradient.
Counted<NodeHeader> edge_to(const Tensor& tensor) {
  if (tensor->grad_fn) return tensor->grad_fn;
  Runtime& runtime = tensor.runtime();
  if (!tensor->accumulator || tensor->accumulator->graph != runtime.graph) {
    constexpr int64_t first_to_run = std::numeric_limits<int64_t>::max();
    // A compiled graph returns all its gradients at once, when its backward ends.
    const int64_t order = runtime.scope.compiled_at > 0 ? runtime.scope.compiled_at : first_to_run;
    Node* node = tensor->accumulator = runtime.nodes.make(runtime, "gradient", runtime.scope, order);
    node->leaf = tensor;
    node->graph = runtime.graph;
    describe_output(*node, tensor);
  }
  return Counted<NodeHeader>(tensor->accumulator);
}

// By the partitioner's own test.
bool is_reduction(int64_t elements, int64_t elements_read) { return elements <= elements_read / 4; }

}  // namespace

void Op::note_operands(const std::array<const Tensor*, Node::max_inputs>& inputs) {
  for (int i = 0; i < Node::max_inputs; ++i) operands_[i] = *inputs[i] ? (*inputs[i])->storage.get() : nullptr;
  elements_read_ = inputs[0]->elements();
}

Tensor Op::fused(const Layout& layout) const {
  return fuse(runtime, layout, name_, operands_, is_reduction(layout.elements, elements_read_));
}

Tensor Backward::fused(const Layout& layout) const {
  std::array<Storage*, Formula::max_operands> operands{grad ? grad->storage.get() : nullptr};
  size_t count = 1;
  for (const Saved* saved = node.saved; saved; saved = saved->next) {
    if (count == operands.size()) return runtime.empty(layout, node.name);
    operands[count++] = saved->storage.get();
  }
  return fuse(runtime, layout, node.name, operands, grad && is_reduction(layout.elements, grad.elements()));
}

void Op::record(const std::array<const Tensor*, Node::max_inputs>& inputs) {
  Node* node = runtime.nodes.make(runtime, name_, runtime.scope, runtime.next_sequence++);
  node_ = Counted<NodeHeader>(node);
  node->fuses = fuses_;
  for (int i = 0; i < Node::max_inputs; ++i) {
    if (inputs[i]->requires_grad()) node->inputs[i] = edge_to(*inputs[i]);
  }
}

void Op::save_for_backward(const Tensor& tensor) const {
  if (runtime.on_save) (*runtime.on_save)(tensor);
  Recomputation* checkpoint = runtime.checkpoint;
  Saved& saved = node()->add_saved();
  if (checkpoint && !checkpoint->started) {
    saved.source = Counted(checkpoint);
    saved.slot = checkpoint->slots.size();
    checkpoint->slots.push_back(&saved);
    return;
  }
  if (!fuses_) write(tensor);
  if (runtime.scope.fuses) keep_cheapest(*tensor->storage);
  const bool offloads = runtime.offload.everything && !checkpoint && !runtime.in_backward && !tensor->storage->formula;
  saved.storage = (offloads ? offloaded(tensor) : tensor)->storage;
  if (checkpoint && !runtime.stopped) {
    if (Saved* original = checkpoint->slots[checkpoint->filled]) original->storage = tensor->storage;
    runtime.stopped = ++checkpoint->filled == checkpoint->slots.size();
  }
}

void Op::attach(const Tensor& output) {
  assert(is_floating(output.dtype()));
  describe_output(*node(), output);
  output->requires_grad = true;
  output->grad_fn = std::move(node_);
}

Tensor Backward::overwrite(int from_last, const Layout& layout) const {
  const Saved* saved = node.saved;
  for (int i = 0; i < from_last; ++i) saved = saved->next;
  return Tensor(runtime.tensors.make(saved->storage.get(), layout));
}

}  // namespace willfit
