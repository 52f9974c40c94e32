#pragma once

#include <optional>

#include "tensor/runtime.h"

namespace willfit {

// `with torch.autocast("cuda", dtype)`; without a dtype, `enabled=False`.
// The casts of trained fp32 weights are cached until the outermost block ends.
class [[nodiscard]] Autocast {
 public:
  Autocast(Runtime& runtime, std::optional<DType> dtype) : runtime_(runtime), dtype_(runtime.autocast, dtype) {
    ++runtime.autocast_depth;
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  Runtime& runtime_;
  Scoped<std::optional<DType>> dtype_;
};

// An argument of an op that autocast runs in 16 bits, such as a matmul. It may be undefined.
Tensor autocast_to_half(const Tensor& x);

// An argument of an op that autocast runs in fp32, such as `pow`.
Tensor autocast_to_float(const Tensor& x);

}  // namespace willfit
