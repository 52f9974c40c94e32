#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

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

// Free blocks in order of size, then address. A sorted array beats a tree at the few hundred that a job leaves.
class FreeBlocks {
 public:
  struct Entry {
    int64_t size;
    int64_t address;
    Block* block;
  };

  size_t count() const { return entries_.size(); }
  Block* operator[](size_t index) const { return entries_[index].block; }
  const std::vector<Entry>& entries() const { return entries_; }

  // The index of the smallest block of at least this size, or count().
  size_t best_fit(int64_t size) const { return position(size, INT64_MIN); }

  void insert(Block* block) {
    block->freed_at = searches;
    entries_.insert(at(position(block->size, block->address)), {block->size, block->address, block});
  }
  void erase(const Block* block) { erase_at(position(block->size, block->address)); }
  void erase_at(size_t index) { entries_.erase(at(index)); }

  int64_t searches = 0;

 private:
  std::vector<Entry>::iterator at(size_t index) { return entries_.begin() + static_cast<std::ptrdiff_t>(index); }

  size_t position(int64_t size, int64_t address) const {
    const auto before = [&](const Entry& entry) {
      return entry.size < size || (entry.size == size && entry.address < address);
    };
    return static_cast<size_t>(std::ranges::partition_point(entries_, before) - entries_.begin());
  }

  std::vector<Entry> entries_;
};

// The small or the large blocks of one stream.
struct BlockPool {
  bool small = false;
  FreeBlocks free;
  std::vector<Block*> gaps;  // unmapped stretches of expandable segments, by address
};

}  // namespace willfit
