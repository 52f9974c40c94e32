#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "host/file_cache.h"

namespace willfit {

struct Corpus;

// How a loader's workers come to have the data set: by sharing their rank's pages, or as a pickled copy.
enum class StartMethod : uint8_t { fork, spawn, forkserver };

// PyTorch's DataLoaders on the fullest node.
struct Loaders {
  int64_t ranks = 0;     // that have a loader
  int64_t workers = 0;   // of each loader
  int64_t prefetch = 2;  // batches that each worker keeps ready
  StartMethod start = StartMethod::fork;
  bool persistent = false;
  bool pins = false;

  // The bytes of each tensor of a batch. There is no loader for evaluation where it has none.
  std::vector<int64_t> batch;
  std::vector<int64_t> evaluation_batch;
  int64_t batches_in_hand = 1;  // that a rank has taken and still holds on the host
  int64_t sample_bytes = 0;     // what a worker keeps for good in order to make samples, such as a mask

  std::shared_ptr<const Corpus> corpus;  // null where the data set has no indices worth counting
  std::optional<FileCache> file_cache;

  bool copies_data_set() const { return workers > 0 && start != StartMethod::fork; }
};

}  // namespace willfit
