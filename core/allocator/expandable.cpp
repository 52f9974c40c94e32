// expandable_segments:True. Each pool has a long range of addresses, whose pages are mapped as they are needed.
#include <algorithm>

#include "allocator/caching_allocator.h"

namespace willfit {
namespace {

void add_gap(Block* gap) {
  auto& gaps = gap->pool->gaps;
  gaps.insert(std::ranges::upper_bound(gaps, gap->address, {}, &Block::address), gap);
}

bool has_room(const Block* block, int64_t size) {
  for (; size > 0 && block && !block->active; block = block->next) size -= block->size;
  return size <= 0;
}

int64_t segment_start(const Block* block) {
  while (block->previous) block = block->previous;
  return block->address;
}

}  // namespace

// The lowest gap that is wide enough, or the free block just before it.
Block* CachingAllocator::find_gap(BlockPool& pool, int64_t size) {
  for (Block* gap : pool.gaps) {
    Block* start = gap->previous && !gap->previous->active ? gap->previous : gap;
    if (has_room(start, size)) return start;
  }
  // PyTorch takes 9/8 of the card. A job that is over capacity carries on here, so the range is longer than any card.
  const int64_t range = round_up(std::max(size, 1024 * GiB), page_size(pool));
  Block* gap =
      blocks_.make(Block{.address = driver_.next_address(range), .size = range, .pool = &pool, .mapped = false});
  add_gap(gap);
  return gap;
}

bool CachingAllocator::map(Block* gap, int64_t size) {
  const int64_t bytes = round_up(std::min(size, gap->size), page_size(*gap->pool));
  if (!reserve(bytes)) return false;
  driver_.note_place(gap->address, bytes);
  std::erase(gap->pool->gaps, gap);
  if (bytes < gap->size) add_gap(cut(gap, bytes));
  gap->mapped = true;
  make_free(gap);
  return true;
}

Block* CachingAllocator::expand(BlockPool& pool, int64_t size) {
  Block* block = find_gap(pool, size);
  if (!block->mapped && !map(block, size)) return nullptr;
  while (block->size < size) {
    Block* gap = block->next;
    if (!map(gap, size - block->size)) return nullptr;
    block = gap;  // it has absorbed the block before it
  }
  pool.free.erase(block);
  return block;
}

// Unmaps the whole pages inside a free block.
void CachingAllocator::unmap(Block* block) {
  BlockPool& pool = *block->pool;
  const int64_t page = page_size(pool);
  if (block->size < page) return;
  const int64_t offset = block->address - segment_start(block);
  const int64_t first = round_up(offset, page);
  const int64_t bytes = (offset + block->size) / page * page - first;
  if (bytes <= 0) return;

  pool.free.erase(block);
  if (first > offset) {
    Block* front = block;
    block = cut(front, first - offset);
    pool.free.insert(front);
  }
  if (bytes < block->size) pool.free.insert(cut(block, bytes));
  unreserve(*block);
  block->mapped = false;
  absorb(block, block->previous);
  absorb(block, block->next);
  add_gap(block);
}

}  // namespace willfit
