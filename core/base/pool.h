#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace willfit {

// An arena for one type. Making and destroying an object costs a few instructions, and all memory goes with the pool.
template <typename T>
class Pool {
 public:
  template <typename... Arguments>
  T* make(Arguments&&... arguments) {
    if (!free_) grow();
    Cell* cell = free_;
    free_ = cell->next;
    return new (cell) T(std::forward<Arguments>(arguments)...);
  }

  void destroy(T* object) {
    object->~T();
    Cell* cell = new (object) Cell;
    cell->next = free_;
    free_ = cell;
  }

 private:
  union Cell {
    Cell* next;
    alignas(T) std::array<std::byte, sizeof(T)> object;
  };
  using Chunk = std::array<Cell, 256>;

  void grow() {
    Chunk& chunk = *chunks_.emplace_back(std::make_unique_for_overwrite<Chunk>());
    for (size_t i = chunk.size(); i-- > 0;) {
      chunk[i].next = free_;
      free_ = &chunk[i];
    }
  }

  Cell* free_ = nullptr;
  std::vector<std::unique_ptr<Chunk>> chunks_;
};

}  // namespace willfit
