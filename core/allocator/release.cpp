// The three ways in which cached memory goes back to the driver.
#include <algorithm>

#include "allocator/caching_allocator.h"

namespace willfit {

void CachingAllocator::release_segment(Block* block) {
  block->pool->free.erase(block);
  unreserve(*block);
  blocks_.destroy(block);
}

void CachingAllocator::release_pool(BlockPool& pool) {
  for (Block* block : pool.free.all()) {
    if (options_.expandable_segments) {
      unmap(block);
    } else if (block->whole_segment()) {
      release_segment(block);
    }
  }
}

void CachingAllocator::empty_cache() {
  while (!waiting_.empty()) finish_stream(waiting_.front().stream);
  for (const auto& pool : pools_) release_pool(*pool);
}

// With max_split_size_mb: one oversize block that is large enough, else several from the largest down.
bool CachingAllocator::release_oversize(BlockPool& pool, int64_t size) {
  if (options_.max_split_size == largest_size || options_.expandable_segments) return false;
  const int64_t wanted = std::max(size, options_.max_split_size);
  if (Block* block = pool.free.best_fit(wanted)) {
    release_segment(block);
    return true;
  }
  int64_t released = 0;
  for (auto blocks = pool.free.all(); released < wanted && !blocks.empty(); blocks.pop_back()) {
    Block* largest = blocks.back();
    if (largest->size < options_.max_split_size) break;
    released += largest->size;
    release_segment(largest);
  }
  return released >= wanted;
}

// With garbage_collection_threshold and a memory fraction: free large segments of at least mean age, in rounds.
void CachingAllocator::collect_garbage() {
  if (options_.garbage_collection_threshold == 0 || options_.memory_fraction == 1 || options_.expandable_segments) {
    return;
  }
  const auto mark = static_cast<int64_t>(options_.garbage_collection_threshold * options_.memory_fraction *
                                         static_cast<double>(driver_.capacity()));
  const auto age = [](const Block* block) { return block->pool->free.searches - block->freed_at; };
  while (reserved_ > mark) {
    std::vector<Block*> unused;
    int64_t total_age = 0;
    for (const auto& pool : pools_) {
      for (Block* block : pool->free.all()) {
        if (pool->small || !block->whole_segment()) continue;
        unused.push_back(block);
        total_age += age(block);
      }
    }
    if (unused.empty()) return;
    for (Block* block : unused) {
      if (age(block) * std::ssize(unused) >= total_age) release_segment(block);
    }
  }
}

}  // namespace willfit
