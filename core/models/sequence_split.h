#pragma once

#include <cstdint>

namespace willfit {

// Sequence parallelism for transformers' models: each rank holds a piece of every row, and attention joins them.
struct SequenceSplit {
  // How the keys and values of the other pieces reach a rank.
  enum class Ring : uint8_t {
    passed,            // from neighbour to neighbour, while the results are merged in fp32: ring-flash-attn
    passed_twice,      // ms-swift's, whose backward runs forward again and keeps every step's result
    gathered,          // all at once, and then merged likewise: torch's context_parallel
    gathered_by_head,  // `heads_at_once` at a time, with no merging: ring-flash-attn's llama3
  };

  int64_t ulysses = 1;  // ranks that trade their tokens for heads
  int64_t ring = 1;
  Ring kind = Ring::passed;
  int64_t heads_at_once = 1;

  int64_t ranks() const { return ulysses * ring; }
};

}  // namespace willfit
