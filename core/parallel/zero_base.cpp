#include "parallel/zero_base.h"

#include <algorithm>
#include <iterator>

namespace willfit {

Memory& ZeroBase::optimizer_memory() const {
  return zero.offloads_optimizer ? process.host.each_rank() : runtime.context();
}

Memory& ZeroBase::transfer_memory() const {
  return zero.offloads_optimizer && zero.pins_optimizer ? process.host.pinned() : optimizer_memory();
}

std::vector<std::vector<Parameter>> trained_groups(CausalLm& model) {
  std::vector<std::vector<Parameter>> groups(2);
  for (const Parameter& parameter : trained_parameters(model)) {
    groups[parameter.kind == Parameter::Kind::vector ? 1 : 0].push_back(parameter);
  }
  std::erase_if(groups, [](const auto& group) { return group.empty(); });
  return groups;
}

void ZeroBase::add_master(const Tensor& weights, const OptimizerOptions& options) {
  masters.push_back({weights, Optimizer(options, {{.tensor = weights}}, process.host.each_rank())});
}

void ZeroBase::take_norm(int64_t elements) const {
  flat(8 * elements, DType::uint8, {.op = "fp64 gradient for its norm", .part = Part::gradients});
}

void ZeroBase::widen_gradient(const Master& master, bool joins) const {
  const int64_t elements = master.weights.elements();
  const Tensor joined = joins && is_half(zero.dtype)
                            ? flat(elements, zero.dtype, {.op = "joined gradients", .part = Part::gradients})
                            : Tensor();
  master.weights->grad = flat(elements, DType::float32, {.op = "fp32 gradient", .part = Part::gradients});
}

void ZeroBase::update(Master& master) const {
  master.optimizer.step();
  if (zero.offloads_optimizer) {
    runtime.work.bytes_offloaded += static_cast<double>(master.weights.elements() * size_of(zero.dtype));
  } else {
    master.optimizer.drop_gradients();
  }
}

std::vector<Tensor> ZeroBase::optimizer_state() const {
  std::vector<Tensor> all;
  for (const Master& master : masters) {
    all.push_back(master.weights);
    std::ranges::copy(master.optimizer.state(), std::back_inserter(all));
  }
  return all;
}

std::vector<Tensor> ZeroBase::loose_weights() const {
  std::vector<Tensor> all;
  for (const Parameter* parameter : parameters_of(model)) {
    if (masters.empty() || !parameter->tensor.requires_grad()) all.push_back(parameter->tensor);
  }
  return all;
}

std::vector<Tensor> ZeroBase::moments() const {
  std::vector<Tensor> all;
  for (const Master& master : masters) std::ranges::copy(master.optimizer.state(), std::back_inserter(all));
  return all;
}

// Each rank reads its own file of master weights and state to the host.
void ZeroBase::resume() {
  int64_t bytes = 0;
  for (Master& master : masters) bytes += master.optimizer.load_state() + master.weights.layout().bytes();
  flat(process.host.each_rank(), bytes, DType::uint8, {.op = "optim_states.pt", .part = Part::optimizer});
}

}  // namespace willfit
