#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "allocator/block_pool.h"
#include "allocator/options.h"
#include "base/pool.h"

namespace willfit {

// What the allocator needs from CUDA.
class Driver {
 public:
  virtual ~Driver() = default;
  virtual int64_t capacity() const = 0;
  // Takes physical memory, or refuses.
  virtual bool take(int64_t bytes) = 0;
  virtual void give_back(int64_t bytes) = 0;
  // Where the next segment lies. Addresses break ties between free blocks of one size.
  virtual int64_t next_address(int64_t bytes) = 0;
  // Where what was just taken lies, or with negative bytes what was given back.
  virtual void note_place(int64_t /*address*/, int64_t /*bytes*/) {}
};

// PyTorch's CUDA caching allocator (c10/cuda/CUDACachingAllocator.cpp), with sizes and addresses but no memory.
class CachingAllocator {
 public:
  CachingAllocator(Driver& driver, const AllocatorOptions& options);

  // Null where PyTorch raises its out-of-memory error.
  Block* allocate(int64_t bytes, int stream = 0);
  void free(Block* block);
  // Frees a block after `record_stream`: it cannot be used again until that stream has finished.
  void free_after(Block* block, int stream);
  void finish_stream(int stream);
  void empty_cache();
  // From now on `memory_fraction` refuses nothing.
  void lift_memory_fraction() { options_.memory_fraction = 1; }

  int64_t allocated() const { return allocated_; }
  int64_t reserved() const { return reserved_; }
  int64_t rounded_size(int64_t bytes) const;
  // The segment that a request needs. PyTorch's "Tried to allocate" prints this.
  int64_t segment_size(int64_t bytes) const;

 private:
  struct Waiting {
    Block* block;
    int stream;
  };

  BlockPool& pool_for(int64_t size, int stream);
  Block* take_cached(BlockPool& pool, int64_t size) const;
  Block* take_new(BlockPool& pool, int64_t size);
  Block* new_segment(BlockPool& pool, int64_t size);
  Block* cut(Block* block, int64_t size);
  void absorb(Block* block, Block* neighbour);
  void make_free(Block* block);
  bool reserve(int64_t bytes);
  void unreserve(const Block& block);

  // Giving memory back, in release.cpp.
  void release_segment(Block* block);
  void release_pool(BlockPool& pool);
  bool release_oversize(BlockPool& pool, int64_t size);
  void collect_garbage();

  // Expandable segments, in expandable.cpp.
  Block* expand(BlockPool& pool, int64_t size);
  Block* find_gap(BlockPool& pool, int64_t size);
  bool map(Block* gap, int64_t size);
  void unmap(Block* block);
  int64_t page_size(const BlockPool& pool) const { return pool.small ? 2 * MiB : options_.large_segment_size; }

  Driver& driver_;
  AllocatorOptions options_;
  bool divides_;
  Pool<Block> blocks_;
  std::vector<std::unique_ptr<BlockPool>> pools_;  // for each stream the large pool, then the small one
  std::vector<Waiting> waiting_;
  int64_t allocated_ = 0;
  int64_t reserved_ = 0;
};

}  // namespace willfit
