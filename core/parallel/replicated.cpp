#include "parallel/replicated.h"

#include <algorithm>

#include "tensor/autograd.h"

namespace willfit {

void Replicated::prepare(const OptimizerOptions* optimizer) {
  load(true);
  if (!optimizer) return;
  const std::vector<Parameter> trained = trained_parameters(model);
  optimizer_ = std::make_unique<Optimizer>(*optimizer, trained, process.host.each_rank());
  if (optimizer->steps_in_backward) {
    for (const Parameter& parameter : trained) parameter.tensor->on_gradient = &step_in_backward_;
  }
  if (process.ranks == 1 || !options_.reduces) return;
  broadcast_model();
  make_buckets(trained);
}

// torch's comm.cpp: broadcast_coalesced joins tensors into buffers of 250 MiB, and keeps two in flight.
void Replicated::broadcast_model() const {
  std::array<Tensor, 2> in_flight;
  size_t sent = 0;
  int64_t bytes = 0;
  int64_t tensors = 0;
  for (const Parameter* parameter : parameters_of(model)) {
    bytes += parameter->tensor.layout().bytes();
    ++tensors;
    if (bytes < 250 * MiB) continue;
    Tensor& buffer = in_flight[sent++ % in_flight.size()];
    buffer.reset();
    if (tensors > 1) buffer = flat(bytes, DType::uint8, {.op = "broadcast buffer", .part = Part::communication});
    bytes = tensors = 0;
  }
}

// A second copy of the gradients, since Accelerate leaves gradient_as_bucket_view off.
void Replicated::make_buckets(const std::vector<Parameter>& trained) {
  int64_t bytes = 0;
  for (size_t i = trained.size(); i-- > 0;) {
    bytes += trained[i].tensor.layout().bytes();
    if (bytes < options_.bucket_bytes && i > 0) continue;
    buckets_.push_back(flat(std::exchange(bytes, 0), DType::uint8, {.op = "DDP bucket", .part = Part::communication}));
  }
}

std::vector<Tensor> Replicated::loose_weights() const {
  std::vector<Tensor> all;
  for (const Parameter* parameter : parameters_of(model)) all.push_back(parameter->tensor);
  return all;
}

// Trainer reads the state to the host if there is one rank, and straight to the card if there are more.
void Replicated::resume() {
  const int64_t bytes = optimizer_->load_state();
  if (process.ranks > 1) return;
  flat(process.host.each_rank(), bytes, DType::uint8, {.op = "optimizer.pt", .part = Part::optimizer});
}

void Replicated::backward(const Tensor& loss, bool /*is_last*/) { willfit::backward(loss); }

void Replicated::step(bool clips) {
  for (const Tensor& bucket : buckets_) count_collective(2 * bucket.elements(), process.ranks);
  if (clips) optimizer_->clip();
  optimizer_->step();
  optimizer_->drop_gradients();
}

// safetensors copies one file's tensors to the host, and then writes them.
void Replicated::save(const Saving& saving) {
  const int64_t bytes = std::min(model_bytes(saving.adapters_only), saving.file_bytes);
  flat(process.host.first_rank(), bytes, DType::uint8, {.op = "state_dict", .part = Part::weight_copies});
}

}  // namespace willfit
