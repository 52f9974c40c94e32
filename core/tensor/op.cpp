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
    Node* node = tensor->accumulator = runtime.nodes.make(runtime, "gradient", runtime.scope, first_to_run);
    node->leaf = tensor;
    node->graph = runtime.graph;
    describe_output(*node, tensor);
  }
  return Counted<NodeHeader>(tensor->accumulator);
}

}  // namespace

void Op::record(const std::array<const Tensor*, Node::max_inputs>& inputs) {
  Node* node = runtime.nodes.make(runtime, name_, runtime.scope, runtime.next_sequence++);
  node_ = Counted<NodeHeader>(node);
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
  const bool offloads = runtime.offload.everything && !checkpoint && !runtime.in_backward;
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
