#pragma once

#include <array>
#include <cassert>
#include <cstdint>
#include <initializer_list>

#include "base/bytes.h"

namespace willfit {

// The sizes or the strides of a tensor, held inline. A negative index counts from the end, as in Python.
class Shape {
 public:
  static constexpr int max_rank = 5;

  Shape() = default;
  constexpr Shape(std::initializer_list<int64_t> sizes) {
    for (const int64_t size : sizes) push_back(size);
  }

  int rank() const { return rank_; }
  int axis(int index) const { return index < 0 ? index + rank_ : index; }
  int64_t operator[](int index) const { return sizes_[axis(index)]; }
  int64_t& operator[](int index) { return sizes_[axis(index)]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + rank_; }

  constexpr void push_back(int64_t size) {
    assert(rank_ < max_rank);
    sizes_[rank_++] = size;
  }

  // A copy with one size changed.
  Shape with(int index, int64_t size) const {
    Shape result = *this;
    result[index] = size;
    return result;
  }

  int64_t elements() const {
    int64_t count = 1;
    for (const int64_t size : *this) count = checked_product(count, size);
    return count;
  }

  bool operator==(const Shape& other) const {
    bool same = rank_ == other.rank_;
    for (int i = 0; same && i < rank_; ++i) same = sizes_[i] == other.sizes_[i];
    return same;
  }

 private:
  std::array<int64_t, max_rank> sizes_{};
  int rank_ = 0;
};

}  // namespace willfit
