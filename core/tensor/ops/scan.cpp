// The backward rules follow PyTorch's derivatives.yaml and FunctionsManual.cpp, temporaries included.
#include "tensor/autocast.h"
#include "tensor/op.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

Shape without_axis(const Shape& shape, int axis) {
  Shape rest;
  for (int i = 0; i < shape.rank(); ++i) {
    if (i != shape.axis(axis)) rest.push_back(shape[i]);
  }
  return rest;
}

Shape reordered(const Shape& shape, const Shape& order) {
  Shape result;
  for (const int64_t axis : order) result.push_back(shape[static_cast<int>(axis)]);
  return result;
}

// What LAPACK and cuBLAS return.
Layout column_major(const Shape& shape, DType dtype) {
  return Layout(shape.with(-1, shape[-2]).with(-2, shape[-1]), dtype).transposed(-1, -2);
}

}  // namespace

Tensor permute(const Tensor& x, const Shape& order) {
  std::array<int8_t, Shape::max_rank> inverse{};
  for (int i = 0; i < order.rank(); ++i) inverse[order[i]] = static_cast<int8_t>(i);
  Op op("permute", x);
  const Layout layout(reordered(x.shape(), order), reordered(x.layout().strides, order), x.dtype());
  return op.finish(op.runtime.view(x, layout), [inverse](Backward& step) {
    Shape back;
    for (int i = 0; i < step.grad.shape().rank(); ++i) back.push_back(inverse[i]);
    step.pass(0, permute(step.grad, back));
  });
}

Tensor unsqueeze(const Tensor& x) {
  Shape shape = x.shape();
  shape.push_back(1);
  return reshape(x, shape);
}

Tensor select(const Tensor& x, int axis) {
  Op op("select", x);
  const Layout layout(without_axis(x.shape(), axis), without_axis(x.layout().strides, axis), x.dtype());
  return op.finish(op.runtime.view(x, layout), [](Backward& step) { step.make(0); });
}

Tensor first(const Tensor& x, int axis, int64_t length) { return x.size(axis) == length ? x : slice(x, axis, length); }

Tensor to_contiguous(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Op op("cast", x);
  return op.finish(op.empty({x.shape(), dtype}),
                   [](Backward& step) { step.make(0, layout_like(step.grad.layout(), step.dtype(0))); });
}

Tensor padded(const Tensor& x, int axis, int64_t length) {
  Op op("pad", x);
  Tensor y = length == x.size(axis) ? op.like(x) : op.empty({x.shape().with(axis, length), x.dtype()});
  return op.finish(std::move(y), [](Backward& step) {
    step.make(0, layout_like({step.shape(0), step.grad.layout().strides, step.dtype(0)}, step.dtype(0)));
  });
}

Tensor spread_heads(const Tensor& x, int64_t heads) {
  Op op("repeat_interleave", x);
  return op.finish(op.empty({x.shape().with(2, heads), x.dtype()}), [](Backward& step) {
    step.make(0);
    step.results[0]->is_view = true;
  });
}

// CopySlices copies the whole gradient, and then the part that was written.
Tensor assign(const Tensor& target, const Tensor& piece) {
  Op op("assignment", target, piece);
  op.count(static_cast<double>(piece.elements()));
  return op.finish(detach(target), [](Backward& step) {
    const Tensor whole = step.temporary({step.grad.shape(), step.grad.dtype()});
    step.pass(0, whole);
    if (!step.needs(1)) return;
    const Tensor part = step.temporary({step.shape(1), whole.dtype()});
    const Tensor zeros = step.needs(0) ? step.temporary(part.layout()) : Tensor();
    step.pass(1, part);
  });
}

Tensor sub(const Tensor& a, const Tensor& b) {
  Op op("sub", a, b);
  const Layout layout = elementwise_layout(a.layout(), b.layout(), promote(a.dtype(), b.dtype()));
  return op.finish(op.empty(layout), [](Backward& step) {
    step.pass(0, step.grad);
    step.make(1, step.like_grad());
  });
}

Tensor softplus(const Tensor& x) {
  const Tensor input = autocast_to_float(x);
  Op op("softplus", input);
  op.save(input);
  return op.finish(op.like(input), [](Backward& step) { step.make(0, step.like_grad()); });
}

Tensor cumsum(const Tensor& x) {
  Op op("cumsum", x);
  const DType dtype = op.runtime.autocast ? DType::float32 : x.dtype();
  return op.finish(op.empty({x.shape(), dtype}), [](Backward& step) {
    const Tensor flipped = step.temporary(step.like_grad());
    const Tensor sums = step.temporary(flipped.layout());
    step.make(0);
  });
}

Tensor solve_triangular(const Tensor& system, const Tensor& right) {
  Op op("solve_triangular", system, right);
  op.save(system);
  op.count(static_cast<double>(right.elements()) * static_cast<double>(system.size(-1)));
  Tensor solution = op.empty(column_major(right.shape(), right.dtype()));
  op.runtime.use_blas();
  op.save(solution);
  return op.finish(std::move(solution), [](Backward& step) {
    const Tensor solved = step.temporary(column_major(step.grad.shape(), step.grad.dtype()));
    step.pass(1, solved);
    if (!step.needs(0)) return;
    Tensor product = step.temporary({step.shape(0), step.dtype(0)});
    product = step.temporary(product.layout());  // negated, and then its lower triangle
    step.make(0);
  });
}

// ATen makes a one-dimensional convolution's input and gradient contiguous before it calls the kernel.
Tensor depthwise_conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t padding) {
  const Tensor shift = autocast_to_half(bias);
  const Tensor filters = autocast_to_half(weight);
  const Tensor x = autocast_to_half(input);
  Op op("conv1d", x, filters, shift);
  op.save(x);
  op.save(filters);
  const int64_t copied = x.layout().contiguous ? 0 : x.layout().bytes();
  Tensor y = op.empty({x.shape().with(2, x.size(2) + (2 * padding) - filters.size(2) + 1), x.dtype()});
  op.runtime.scratch(copied, "contiguous input");
  return op.finish(std::move(y), [copied](Backward& step) {
    for (int i = 0; i < 3; ++i) step.make(i);
    step.runtime.scratch(copied, "contiguous input");
  });
}

Tensor also_reading(const Tensor& x, const Tensor& second, const Tensor& third) {
  Op op("kernel", x, second, third);
  op.save(second);
  op.save(third);
  return op.finish(detach(x), [](Backward& step) {
    step.pass(0, step.grad);
    step.make(1);
    step.make(2);
  });
}

}  // namespace willfit
