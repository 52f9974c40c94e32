#include "tensor/layout.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <utility>

namespace willfit {
namespace {

// An operand's strides under a broadcast shape: 0 along the axes that it lacks or repeats.
Shape broadcast_strides(const Layout& operand, const Shape& shape) {
  Shape strides = shape;
  for (int i = -shape.rank(); i < 0; ++i) {
    strides[i] = -i <= operand.shape.rank() && operand.shape[i] == shape[i] ? operand.strides[i] : 0;
  }
  return strides;
}

// 1 if axis a should lie outside axis b, -1 if inside, 0 if the operands do not say.
int compare_axes(const std::array<Shape, 2>& operands, const Shape& shape, int a, int b) {
  for (const Shape& strides : operands) {
    if (strides[a] == 0 || strides[b] == 0) continue;
    if (strides[a] != strides[b]) return strides[a] > strides[b] ? 1 : -1;
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

}  // namespace

Layout::Layout(const Shape& sizes, const Shape& steps, DType type) : shape(sizes), strides(steps), dtype(type) {
  for (int i = shape.rank(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != elements) contiguous = false;
    elements = checked_product(elements, shape[i]);
  }
}

bool Layout::dense() const {
  if (contiguous) return true;
  int64_t span = 1;
  for (int i = 0; i < shape.rank(); ++i) span += (shape[i] - 1) * strides[i];
  return span == elements;
}

// PyTorch's computeStride: each run of axes that is contiguous in itself can be regrouped freely.
std::optional<Layout> Layout::viewed_as(const Shape& sizes) const {
  assert(sizes.elements() == elements);
  if (contiguous) return Layout(sizes, dtype);
  Shape steps = sizes;
  int axis = sizes.rank() - 1;
  int64_t base = strides[-1];
  int64_t run = 1;
  int64_t covered = 1;
  for (int i = shape.rank(); i-- > 0;) {
    run *= shape[i];
    if (i > 0 && (shape[i - 1] == 1 || strides[i - 1] == run * base)) continue;
    for (; axis >= 0 && (covered < run || sizes[axis] == 1); --axis) {
      steps[axis] = covered * base;
      covered *= sizes[axis];
    }
    if (covered != run) return std::nullopt;
    if (i > 0) base = strides[i - 1];
    run = covered = 1;
  }
  return Layout(sizes, steps, dtype);
}

Layout Layout::transposed(int a, int b) const {
  return {shape.with(a, shape[b]).with(b, shape[a]), strides.with(a, strides[b]).with(b, strides[a]), dtype};
}

// TensorIterator's reorder_dimensions.
Layout elementwise_layout(const Layout& a, const Layout& b, DType dtype) {
  const bool a_is_wider = a.shape.rank() >= b.shape.rank();
  Shape shape = a_is_wider ? a.shape : b.shape;
  const Shape& narrower = a_is_wider ? b.shape : a.shape;
  for (int i = -narrower.rank(); i < 0; ++i) {
    assert(shape[i] == narrower[i] || shape[i] == 1 || narrower[i] == 1);
    if (shape[i] == 1) shape[i] = narrower[i];
  }
  if (a.contiguous && b.contiguous) return {shape, dtype};

  const std::array operands{broadcast_strides(a, shape), broadcast_strides(b, shape)};
  std::array<int, Shape::max_rank> innermost_first{};
  for (int i = 0; i < shape.rank(); ++i) {
    innermost_first[i] = shape.rank() - 1 - i;
    for (int moving = i, j = i - 1; j >= 0; --j) {
      const int order = compare_axes(operands, shape, innermost_first[j], innermost_first[moving]);
      if (order < 0) break;
      if (order > 0) std::swap(innermost_first[j], innermost_first[std::exchange(moving, j)]);
    }
  }
  Shape strides = shape;
  int64_t step = 1;
  for (int i = 0; i < shape.rank(); ++i) {
    strides[innermost_first[i]] = step;
    step = checked_product(step, shape[innermost_first[i]]);
  }
  return {shape, strides, dtype};
}

}  // namespace willfit
