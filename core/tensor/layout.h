#pragma once

#include <cstdint>
#include <optional>

#include "base/dtype.h"
#include "base/shape.h"

namespace willfit {

// How a tensor lies in its storage. Strides decide whether `reshape`, `contiguous` or a matmul copies.
struct Layout {
  Shape shape;
  Shape strides;
  int64_t elements = 1;
  DType dtype = DType::float32;
  bool contiguous = true;

  // Row-major.
  Layout(const Shape& sizes, DType type) : shape(sizes), strides(sizes), dtype(type) {
    for (int i = shape.rank(); i-- > 0;) {
      strides[i] = elements;
      elements = checked_product(elements, shape[i]);
    }
  }
  Layout(const Shape& sizes, const Shape& steps, DType type);
  Layout() = default;

  int64_t bytes() const { return elements * size_of(dtype); }
  // Covers its memory without gaps or overlaps, in any order of axes.
  bool dense() const;
  // The same elements under another shape, if that takes no copy.
  std::optional<Layout> viewed_as(const Shape& sizes) const;
  Layout transposed(int a, int b) const;
};

// The result of an elementwise op: the broadcast shape, with its axes ordered as the operands' are.
Layout elementwise_layout(const Layout& a, const Layout& b, DType dtype);

// The layout that `empty_like` gives.
inline Layout layout_like(const Layout& layout, DType dtype) {
  if (!layout.contiguous) return elementwise_layout(layout, layout, dtype);
  Layout result = layout;
  result.dtype = dtype;
  return result;
}

}  // namespace willfit
