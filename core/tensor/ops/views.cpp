#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

Tensor view(const Tensor& x, const Layout& layout) {
  ViewOp op("reshape", x);
  return op.finish(op.runtime.view(x, layout), [](Backward& step) { step.pass(0, reshape(step.grad, step.shape(0))); });
}

Layout narrowed(const Layout& layout, int axis, int64_t length) {
  return {layout.shape.with(axis, length), layout.strides, layout.dtype};
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  if (const auto layout = x.layout().viewed_as(shape)) return view(x, *layout);
  Tensor copy = view(contiguous(x), {shape, x.dtype()});
  copy->is_view = false;  // `_unsafe_view`
  return copy;
}

Tensor contiguous(const Tensor& x) {
  if (x.layout().contiguous) return x;
  FusibleOp op("copy", x);
  return op.finish(op.empty({x.shape(), x.dtype()}), [](Backward& step) { step.pass(0, step.grad); });
}

Tensor transpose(const Tensor& x, int a, int b) {
  ViewOp op("transpose", x);
  return op.finish(op.runtime.view(x, x.layout().transposed(a, b)),
                   [a, b](Backward& step) { step.pass(0, transpose(step.grad, a, b)); });
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape strides = shape;
  for (int i = -shape.rank(); i < 0; ++i) {
    strides[i] = -i <= x.shape().rank() && x.size(i) == shape[i] ? x.layout().strides[i] : 0;
  }
  ViewOp op("expand", x);
  return op.finish(op.runtime.view(x, {shape, strides, x.dtype()}), [](Backward& step) { step.pass(0, step.grad); });
}

Tensor detach(const Tensor& x) { return x.runtime().view(x, x.layout()); }

Tensor slice(const Tensor& x, int axis, int64_t length) {
  ViewOp op("slice", x);
  return op.finish(op.runtime.view(x, narrowed(x.layout(), axis, length)), [](Backward& step) { step.make(0); });
}

Split::Split(const Tensor& x, int axis) : axis_(axis) {
  ViewOp op("split", x);
  if (op.node()) op.node()->collects = true;
  whole_ = op.finish(detach(x), [](Backward& step) { step.make(0); });
}

Tensor Split::take(int64_t width) const {
  ViewOp op("split", whole_);
  return op.finish(op.runtime.view(whole_, narrowed(whole_.layout(), axis_, width)),
                   [](Backward& step) { step.pass(0, step.grad); });
}

Tensor on_backward(const Tensor& x, const std::function<void()>& hook) {
  Op op("hook", x);
  return op.finish(detach(x), [&hook](Backward& step) {
    hook();
    step.pass(0, step.grad);
  });
}

}  // namespace willfit
