#pragma once

#include <cstdint>

namespace willfit {

struct BlockPool;

// A stretch of a segment. Its neighbours in the segment are `previous` and `next`.
struct Block {
  int64_t address = 0;
  int64_t size = 0;
  Block* previous = nullptr;
  Block* next = nullptr;
  BlockPool* pool = nullptr;
  int64_t freed_at = 0;  // the pool's count of searches then, which gives the block's age
  bool active = false;   // allocated, or freed and still in use by another stream
  bool mapped = true;    // false only for the gaps of an expandable segment

  bool whole_segment() const { return !previous && !next; }
};

}  // namespace willfit
