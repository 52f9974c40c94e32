#pragma once

#include <cstdint>

#include "allocator/block.h"
#include "device/trace.h"

namespace willfit {

// A place where tensors lie: a process's share of a card, or of the host.
class Memory {
 public:
  struct Allocation {
    Block* block = nullptr;  // on a card
    int64_t requested = 0;   // 0 for a tensor that has no memory
    int32_t record = -1;     // what the memory needs to find it again
  };

  virtual ~Memory() = default;
  virtual Allocation allocate(int64_t bytes, const Label& label, const Shape& shape, DType dtype) = 0;
  virtual void free(const Allocation& allocation) = 0;
  virtual void relabel(const Allocation& /*allocation*/, const Label& /*label*/) {}
  virtual bool is_host() const = 0;
};

}  // namespace willfit
