#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace willfit {

// What PYTORCH_CUDA_ALLOC_CONF and `set_per_process_memory_fraction` can set.
struct AllocatorOptions {
  bool expandable_segments = false;
  int64_t max_split_size = largest_size;
  int64_t max_non_split_rounding = 20 * MiB;
  int64_t large_segment_size = 20 * MiB;
  double garbage_collection_threshold = 0;
  double memory_fraction = 1;
  std::array<int64_t, 16> power2_divisions{};  // for each octave from 1 MiB up
};

// Reads the variable's text. Options that may change memory and have no model are added to `unmodelled`.
AllocatorOptions parse_allocator_options(std::string_view written, const std::string& where,
                                         std::vector<std::string>& unmodelled);

// The bytes that CUBLAS_WORKSPACE_CONFIG asks for, from ":KiB:count" pairs. 0 if it holds none.
int64_t parse_blas_workspace(std::string_view written);

}  // namespace willfit
