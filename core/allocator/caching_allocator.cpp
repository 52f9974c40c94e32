#include "allocator/caching_allocator.h"

#include <algorithm>
#include <bit>

namespace willfit {
namespace {

constexpr int64_t smallest_block = 512;
constexpr int64_t largest_small_block = MiB;

// A free block counts together with the gap after it, which it could grow into.
int64_t size_with_gap(const Block* block) {
  return block->size + (block->next && !block->next->mapped ? block->next->size : 0);
}

}  // namespace

CachingAllocator::CachingAllocator(Driver& driver, const AllocatorOptions& options)
    : driver_(driver), options_(options), divides_(std::ranges::max(options.power2_divisions) > 1) {}

int64_t CachingAllocator::rounded_size(int64_t bytes) const {
  if (bytes < smallest_block) return smallest_block;
  if (divides_) {
    const uint64_t floor = std::bit_floor(static_cast<uint64_t>(bytes));
    const int octave = std::clamp(std::countr_zero(floor) - 20, 0, 15);
    const int64_t divisions = options_.power2_divisions[octave];
    if (divisions > 1 && bytes > smallest_block * divisions) {
      return round_up(bytes, static_cast<int64_t>(floor) / divisions);
    }
  }
  return round_up(bytes, smallest_block);
}

int64_t CachingAllocator::segment_size(int64_t bytes) const {
  const int64_t size = rounded_size(bytes);
  if (size <= largest_small_block) return 2 * MiB;
  return size < 10 * MiB ? options_.large_segment_size : round_up(size, 2 * MiB);
}

BlockPool& CachingAllocator::pool_for(int64_t size, int stream) {
  const size_t index = 2 * static_cast<size_t>(stream) + (size <= largest_small_block ? 1 : 0);
  while (pools_.size() <= index) {
    const bool small = pools_.size() % 2 == 1;
    pools_.emplace_back(std::make_unique<BlockPool>())->small = small;
  }
  return *pools_[index];
}

Block* CachingAllocator::allocate(int64_t bytes, int stream) {
  const int64_t size = rounded_size(bytes);
  BlockPool& pool = pool_for(size, stream);
  Block* block = take_cached(pool, size);
  if (!block) block = take_new(pool, size);
  if (!block) return nullptr;

  const int64_t rest = block->size - size;
  const bool splits = pool.small || options_.expandable_segments
                          ? rest >= smallest_block
                          : size < options_.max_split_size && rest > largest_small_block;
  if (splits) pool.free.insert(cut(block, size));
  block->active = true;
  allocated_ += block->size;
  return block;
}

Block* CachingAllocator::take_cached(BlockPool& pool, int64_t size) const {
  FreeBlocks& free = pool.free;
  ++free.searches;
  Block* block = free.best_fit(size);
  if (!block) return nullptr;
  while (options_.expandable_segments) {
    Block* larger = free.after(block);
    if (!larger || size_with_gap(larger) >= size_with_gap(block)) break;
    block = larger;
  }
  const int64_t too_large =
      size < options_.max_split_size ? options_.max_split_size : size + options_.max_non_split_rounding;
  if (block->size >= too_large) return nullptr;
  free.erase(block);
  return block;
}

Block* CachingAllocator::take_new(BlockPool& pool, int64_t size) {
  const auto attempt = [&] { return options_.expandable_segments ? expand(pool, size) : new_segment(pool, size); };
  collect_garbage();
  Block* block = attempt();
  if (!block && release_oversize(pool, size)) block = attempt();
  if (!block) {
    empty_cache();
    block = attempt();
  }
  return block;
}

Block* CachingAllocator::new_segment(BlockPool& pool, int64_t size) {
  const int64_t bytes = segment_size(size);
  if (!reserve(bytes)) return nullptr;
  const int64_t address = driver_.next_address(bytes);
  driver_.note_place(address, bytes);
  return blocks_.make(Block{.address = address, .size = bytes, .pool = &pool});
}

// Keeps the front of the block, and returns the rest.
Block* CachingAllocator::cut(Block* block, int64_t size) {
  Block* rest = blocks_.make(Block{.address = block->address + size,
                                   .size = block->size - size,
                                   .previous = block,
                                   .next = block->next,
                                   .pool = block->pool,
                                   .mapped = block->mapped});
  if (block->next) block->next->previous = rest;
  block->next = rest;
  block->size = size;
  return rest;
}

// Joins a neighbour to the block if it is unused and of the same kind.
void CachingAllocator::absorb(Block* block, Block* neighbour) {
  if (!neighbour || neighbour->active || neighbour->mapped != block->mapped) return;
  if (neighbour->mapped) {
    block->pool->free.erase(neighbour);
  } else {
    std::erase(block->pool->gaps, neighbour);
  }
  if (neighbour == block->previous) {
    block->address = neighbour->address;
    block->previous = neighbour->previous;
    if (block->previous) block->previous->next = block;
  } else {
    block->next = neighbour->next;
    if (block->next) block->next->previous = block;
  }
  block->size += neighbour->size;
  blocks_.destroy(neighbour);
}

void CachingAllocator::make_free(Block* block) {
  block->active = false;
  absorb(block, block->previous);
  absorb(block, block->next);
  block->pool->free.insert(block);
}

void CachingAllocator::free(Block* block) {
  allocated_ -= block->size;
  make_free(block);
}

void CachingAllocator::free_after(Block* block, int stream) {
  allocated_ -= block->size;
  waiting_.push_back({block, stream});
}

void CachingAllocator::finish_stream(int stream) {
  for (const Waiting& waiting : waiting_) {
    if (waiting.stream == stream) make_free(waiting.block);
  }
  std::erase_if(waiting_, [&](const Waiting& waiting) { return waiting.stream == stream; });
}

bool CachingAllocator::reserve(int64_t bytes) {
  const int64_t total = checked_sum(reserved_, bytes);
  const double allowed = options_.memory_fraction * static_cast<double>(driver_.capacity());
  if (options_.memory_fraction < 1 && static_cast<double>(total) > allowed) return false;
  if (!driver_.take(bytes)) return false;
  reserved_ = total;
  return true;
}

void CachingAllocator::unreserve(const Block& block) {
  reserved_ -= block.size;
  driver_.give_back(block.size);
  driver_.note_place(block.address, -block.size);
}

}  // namespace willfit
