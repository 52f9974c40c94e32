#pragma once

#include <functional>

#include "tensor/tensor.h"

namespace willfit {

// `torch.autograd.backward`. Without a gradient it starts from ones. The graph can be run only once.
void backward(const Tensor& root, const Tensor& gradient = {});

enum class Checkpointing : uint8_t { off, reentrant, non_reentrant };

// `torch.utils.checkpoint.checkpoint`. What the function captures lives as long as it may be run again.
Tensor checkpoint(Checkpointing kind, std::function<Tensor(const Tensor&)> function, const Tensor& input);

// Fills the slots of a non-reentrant checkpoint. Backward calls it when it first meets one.
struct Recomputation;
void recompute(Recomputation& recomputation);

// What to save in place of this tensor: a copy on the host, if the runtime offloads.
Tensor offloaded(const Tensor& tensor);

}  // namespace willfit
