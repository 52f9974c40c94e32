// What a node's data loaders take. It is arithmetic on their description, and needs no simulation.
#pragma once

#include <array>
#include <string_view>

#include "host/indices.h"
#include "host/loaders.h"

namespace willfit {

enum class LoaderPart : uint8_t {
  workers,         // their interpreters, and what they make samples with
  index_copies,    // in workers that are not forked
  indices,         // in the ranks
  pickling,        // while a worker starts
  index_building,  // on the first run
  shared_batches,  // in /dev/shm
  pinned_batches,
  file_cache,
};
inline constexpr std::array loader_part_names{"workers",        "index_copies",   "indices",        "pickling",
                                              "index_building", "shared_batches", "pinned_batches", "file_cache"};

struct LoaderMemory {
  std::array<int64_t, loader_part_names.size()> parts{};

  int64_t& operator[](LoaderPart part) { return parts[static_cast<size_t>(part)]; }
  int64_t operator[](LoaderPart part) const { return parts[static_cast<size_t>(part)]; }
  int64_t total() const;
};

// Once every worker runs and has filled its queue.
LoaderMemory settled_memory(const Loaders& loaders, Guess guess);
// At the highest point on the way there.
LoaderMemory starting_memory(const Loaders& loaders, Guess guess);

// On the node, of all loaders that are alive together.
int64_t count_workers(const Loaders& loaders);
// What one more worker in one rank's training loader adds.
int64_t worker_cost(const Loaders& loaders, Guess guess);
// The indices in that worker's copy of the data set, if it is not forked.
int64_t pickled_bytes(const Loaders& loaders, Guess guess);
// Files that the job maps or reads. The kernel keeps as much of them as there is room for, and can drop it.
int64_t page_cache_bytes(const Loaders& loaders);

}  // namespace willfit
