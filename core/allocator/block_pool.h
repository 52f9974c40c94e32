#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "allocator/block.h"

namespace willfit {

// Free blocks in order of size, then address. The simulation spends much of its time here, so they are kept in bins
// of similar size, each a short array with its best fit last.
class FreeBlocks {
 public:
  // The smallest block of at least this size, or null.
  Block* best_fit(int64_t size) const { return first_from(size, INT64_MIN); }
  Block* after(const Block* block) const { return first_from(block->size, block->address + 1); }
  // Smallest first.
  std::vector<Block*> all() const {
    std::vector<Block*> blocks;
    for (size_t bin = next_bin(0); bin < bin_count; bin = next_bin(bin + 1)) {
      blocks.insert(blocks.end(), bins_[bin].rbegin(), bins_[bin].rend());
    }
    return blocks;
  }

  void insert(Block* block) {
    block->freed_at = searches;
    const size_t index = bin_of(block->size);
    std::vector<Block*>& bin = bins_[index];
    size_t place = bin.size();
    bin.push_back(block);
    for (; place > 0 && precedes(bin[place - 1], block->size, block->address); --place) bin[place] = bin[place - 1];
    bin[place] = block;
    occupied_[index / 64] |= uint64_t{1} << index % 64;
  }

  void erase(const Block* block) {
    const size_t index = bin_of(block->size);
    std::vector<Block*>& bin = bins_[index];
    Block* carried = bin.back();
    bin.pop_back();
    for (size_t place = bin.size(); carried != block;) std::swap(carried, bin[--place]);
    if (bin.empty()) occupied_[index / 64] &= ~(uint64_t{1} << index % 64);
  }

  int64_t searches = 0;

 private:
  static constexpr size_t bin_count = 512;

  // Eight bins for each power of two. No block is under 512 bytes.
  static size_t bin_of(int64_t size) {
    const auto bytes = static_cast<uint64_t>(size);
    const int shift = 60 - std::countl_zero(bytes);
    return 8 * static_cast<size_t>(shift) + (bytes >> shift & 7);
  }

  static bool precedes(const Block* block, int64_t size, int64_t address) {
    return block->size < size || (block->size == size && block->address < address);
  }

  // The first bin from this one on that is not empty.
  size_t next_bin(size_t bin) const {
    for (; bin < bin_count; bin = (bin | 63) + 1) {
      if (const uint64_t bits = occupied_[bin / 64] >> bin % 64; bits != 0) return bin + std::countr_zero(bits);
    }
    return bin_count;
  }

  Block* first_from(int64_t size, int64_t address) const {
    const size_t index = bin_of(size);
    for (size_t place = bins_[index].size(); place-- > 0;) {
      if (!precedes(bins_[index][place], size, address)) return bins_[index][place];
    }
    const size_t larger = next_bin(index + 1);
    return larger < bin_count ? bins_[larger].back() : nullptr;
  }

  std::array<std::vector<Block*>, bin_count> bins_;
  std::array<uint64_t, bin_count / 64> occupied_{};
};

// The small or the large blocks of one stream.
struct BlockPool {
  bool small = false;
  FreeBlocks free;
  std::vector<Block*> gaps;  // unmapped stretches of expandable segments, by address
};

}  // namespace willfit
