#include "parallel/fsdp_base.h"

#include <algorithm>

namespace willfit {

DType FsdpBase::shard_dtype(const Parameter& parameter) const {
  return fsdp.widens_trained && parameter.tensor.requires_grad() ? DType::float32 : parameter.tensor.dtype();
}

DType FsdpBase::compute_dtype(const Parameter& parameter) const {
  return parameter.can_train() ? fsdp.compute_dtype.value_or(parameter.tensor.dtype()) : parameter.tensor.dtype();
}

void FsdpBase::hollow_out(const Parameter& parameter, DType dtype) {
  const Tensor& tensor = parameter.tensor;
  const int64_t bytes = tensor.elements() * size_of(shard_dtype(parameter));
  whole_bytes_ += bytes;
  if (tensor.requires_grad()) trained_bytes_ += bytes;
  const Label label{.op = "gathered", .owner = tensor.label().owner, .part = Part::weight_copies};
  tensor.set_data(runtime.meta({tensor.shape(), dtype}, label));
}

void FsdpBase::place_buffers() const {
  for (const Parameter* parameter : parameters_of(model)) {
    if (parameter->kind == Parameter::Kind::buffer) parameter->tensor.move_to(runtime.context());
  }
}

void FsdpBase::make_optimizer(const OptimizerOptions* options) {
  if (options) optimizer_ = std::make_unique<Optimizer>(*options, trained_shards, process.host.each_rank());
}

// From a full state dict, the first rank reads the state of all.
void FsdpBase::resume() {
  const int64_t bytes = optimizer_->load_state();
  const Label label{.op = "optimizer.bin", .part = Part::optimizer};
  if (fsdp.saves_whole) flat(process.host.first_rank(), bytes * shards + trained_bytes_, DType::uint8, label);
}

void FsdpBase::step(bool clips) {
  if (clips) optimizer_->clip();
  optimizer_->step();
  if (!fsdp.keeps_gradients) optimizer_->drop_gradients();
}

// A full state dict is gathered one unit at a time, and kept on the first rank's host. So is the optimizer's, later.
void FsdpBase::save(const Saving& saving) {
  const Label label{.op = "state_dict", .part = Part::weight_copies};
  const int64_t state = saving.with_optimizer ? optimizer_->load_state() : 0;
  if (!fsdp.saves_whole) {
    flat(process.host.each_rank(), std::max(whole_bytes_ / shards, state), DType::uint8, label);
    return;
  }
  flat(largest_unit_bytes, DType::uint8, label);
  flat(process.host.first_rank(), std::max(whole_bytes_, state * shards), DType::uint8, label);
}

}  // namespace willfit
