#include <algorithm>

#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {

Tensor embedding(const Tensor& weight, const Tensor& ids) {
  Op op("embedding", weight);
  op.save(ids);
  Shape shape = ids.shape();
  shape.push_back(weight.size(1));
  return op.finish(op.empty({shape, weight.dtype()}), [tokens = ids.elements()](Backward& step) {
    step.make(0);
    // Past 3072 ids CUDA sorts them, and adds up fp32 partial sums of ten rows (EmbeddingBackwardKernel.cu).
    if (tokens > 3072) {
      step.temporary({{tokens / 10 + std::min(tokens, step.shape(0)[0]), step.shape(0)[1]}, DType::float32});
    }
  });
}

Tensor index_rows(const Tensor& x, const Tensor& index) {
  Op op("index", x);
  op.save(index);
  return op.finish(op.empty({x.shape().with(0, index.size(0)), x.dtype()}), [](Backward& step) { step.make(0); });
}

Tensor index_add(const Tensor& target, const Tensor& index, const Tensor& source) {
  Op op("index_add", target, source);
  if (op.needs_grad(1)) {
    op.save(index);
    op.save(source);
  }
  op.count(static_cast<double>(source.elements()));
  return op.finish(detach(target), [](Backward& step) {
    step.pass(0, step.grad);
    step.make(1);
  });
}

Tensor scatter_rows(const Tensor& source, const Tensor& index, int64_t rows) {
  Op op("scatter", source);
  Tensor y = op.empty({source.shape().with(0, rows), source.dtype()});
  op.save(index);
  return op.finish(std::move(y), [](Backward& step) { step.make(0); });
}

Tensor cat(const Tensor& a, const Tensor& b, int axis) {
  FusibleOp op("cat", a, b);
  const Layout layout(a.shape().with(axis, a.size(axis) + (b ? b.size(axis) : 0)),
                      b ? promote(a.dtype(), b.dtype()) : a.dtype());
  return op.finish(op.empty(layout), [axis](Backward& step) {
    for (int i = 0; i < 2; ++i) {
      if (step.needs(i)) step.pass(i, slice(step.grad, axis, step.shape(i)[axis]));
    }
  });
}

// A node has room for three inputs, so each piece gets one of its own.
Tensor cat(std::span<const Tensor> pieces, int axis) {
  int64_t length = 0;
  for (const Tensor& piece : pieces) length += piece.size(axis);
  const Tensor& first = pieces.front();
  Tensor joined = first.runtime().empty({first.shape().with(axis, length), first.dtype()}, "cat");
  for (const Tensor& piece : pieces) {
    Op op("cat", joined, piece);
    op.count(static_cast<double>(piece.elements()));
    joined = op.finish(detach(joined), [axis](Backward& step) {
      step.pass(0, step.grad);
      if (step.needs(1)) step.pass(1, slice(step.grad, axis, step.shape(1)[axis]));
    });
  }
  return joined;
}

Tensor pad(const Tensor& x, int64_t step) {
  if (x.size(-1) % step == 0) return x;
  FusibleOp op("pad", x);
  return op.finish(op.empty({x.shape().with(-1, round_up(x.size(-1), step)), x.dtype()}),
                   [](Backward& back) { back.make(0); });
}

}  // namespace willfit
