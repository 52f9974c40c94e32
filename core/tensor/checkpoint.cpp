#include <memory>
#include <utility>

#include "tensor/autocast.h"
#include "tensor/autograd.h"
#include "tensor/op.h"

namespace willfit {
namespace {

Tensor run_again(const Recomputation& recomputation, const Tensor& input) {
  Runtime& runtime = input.runtime();
  const Scoped scope(runtime.scope, recomputation.scope);
  const Scoped grad_mode(runtime.grad_enabled, true);
  // A graph of its own, so that a weight used both inside and outside does not share one node.
  const Scoped graph(runtime.graph, runtime.graph + 1);
  const Autocast autocast(runtime, recomputation.autocast);
  return recomputation.function(input);
}

Tensor new_leaf(const Tensor& input) {
  Runtime& runtime = input.runtime();
  if (input.memory().is_host()) return runtime.copy_to(runtime.context(), input);
  Tensor leaf = runtime.view(input, input.layout());
  leaf->requires_grad = input.requires_grad();
  return leaf;
}

// Forward runs without a graph. Backward builds one, and runs a backward of its own through it.
Tensor reentrant(const Counted<Recomputation>& recomputation, const Tensor& first_input) {
  Op op("checkpoint", first_input);
  if (op.node()) op.node()->recomputation = recomputation;
  const auto grad_mode = no_grad(op.runtime);
  return op.finish(recomputation->function(first_input), [](Backward& step) {
    const Tensor input = new_leaf(step.node.recomputation->input);
    const Tensor output = run_again(*step.node.recomputation, input);
    backward(output, step.grad);
    step.pass(0, input->grad);
  });
}

}  // namespace

Tensor offloaded(const Tensor& tensor) {
  constexpr int64_t smallest = 1024;
  Runtime& runtime = tensor.runtime();
  Offload& offload = runtime.offload;
  if (!offload.host || tensor->is_weight || tensor.layout().bytes() < smallest) return tensor;
  if (offload.everything) offload.copying[offload.saves++ % offload.copying.size()] = tensor;
  return runtime.copy_to(*offload.host, tensor);
}

Tensor checkpoint(Checkpointing kind, std::function<Tensor(const Tensor&)> function, const Tensor& input) {
  Runtime& runtime = input.runtime();
  if (kind == Checkpointing::off || !runtime.grad_enabled) return function(input);
  hand_over(input);
  const Counted recomputation(std::make_unique<Recomputation>().release());
  recomputation->function = std::move(function);
  recomputation->input = offloaded(input);
  recomputation->scope = runtime.scope;
  recomputation->autocast = runtime.autocast;
  // Dynamo traces both kinds alike.
  if (kind == Checkpointing::reentrant && !runtime.scope.fuses) return reentrant(recomputation, input);
  const Scoped packing(runtime.checkpoint, recomputation.get());
  return recomputation->function(input);
}

void recompute(Recomputation& recomputation) {
  Runtime& runtime = recomputation.input.runtime();
  recomputation.started = true;
  const Scoped filling(runtime.checkpoint, &recomputation);
  const Scoped stopped(runtime.stopped, false);
  run_again(recomputation, new_leaf(recomputation.input));
}

}  // namespace willfit
