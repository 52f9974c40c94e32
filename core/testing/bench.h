#pragma once

#include "tensor/runtime.h"

namespace willfit::testing {

// A roomy card with one process on it, and no workspaces to blur the counts.
struct Bench {
  explicit Bench(int compute_capability = 80) : context(device, {.compute_capability = compute_capability}, &trace) {}

  Tensor tensor(const Shape& shape, DType dtype = DType::float32) { return runtime.empty({shape, dtype}, "test"); }
  Tensor leaf(const Shape& shape, DType dtype = DType::float32) {
    Tensor made = tensor(shape, dtype);
    made->requires_grad = true;
    return made;
  }
  int64_t bytes() const { return context.requested(); }

  Device device{1024 * GiB};
  Trace trace;
  Context context;
  Runtime runtime{context};
};

}  // namespace willfit::testing
