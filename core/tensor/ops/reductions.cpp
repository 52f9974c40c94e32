#include "tensor/autocast.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// CUDA's kernel widens fp16 as it reads. Any other change of dtype is a copy first.
Tensor softmax_like(const char* name, const Tensor& input, std::optional<DType> asked, bool multiplies_in_backward) {
  const DType dtype = asked.value_or(input.runtime().autocast ? DType::float32 : input.dtype());
  const Tensor x = input.dtype() == DType::float16 && dtype == DType::float32 ? input : to(input, dtype);
  FusibleOp op(name, x);
  Tensor y = op.empty({x.shape(), dtype});
  if (!x.layout().contiguous && !op.runtime.scope.fuses) op.runtime.scratch(x.layout().bytes(), name);
  op.save(y);
  return op.finish(std::move(y), [multiplies_in_backward](Backward& step) {
    step.make(0);
    if (multiplies_in_backward) step.temporary(step.like_grad());  // grad * output
  });
}

}  // namespace

Tensor mean(const Tensor& x, int axis) {
  FusibleOp op("mean", x);
  return op.finish(op.empty({x.shape().with(axis, 1), x.dtype()}), [](Backward& step) {
    if (step.runtime.context().setup().mean_backward_is_a_view) {
      step.pass(0, expand(mul_scalar(step.grad), step.shape(0)));
    } else {
      step.make(0);
    }
  });
}

Tensor sum(const Tensor& x, int axis) {
  FusibleOp op("sum", x);
  const DType dtype = op.runtime.autocast && is_half(x.dtype()) ? DType::float32 : x.dtype();
  return op.finish(op.empty({x.shape().with(axis, 1), dtype}),
                   [](Backward& step) { step.pass(0, expand(step.grad, step.shape(0))); });
}

Tensor softmax(const Tensor& x, std::optional<DType> dtype) { return softmax_like("softmax", x, dtype, true); }
Tensor log_softmax(const Tensor& x, std::optional<DType> dtype) { return softmax_like("log_softmax", x, dtype, false); }

Tensor layer_norm(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const Tensor shift = autocast_to_float(bias);
  const Tensor scale = autocast_to_float(weight);
  const Tensor x = autocast_to_float(input);
  FusibleOp op("layer_norm", x, scale, shift);
  op.save(shift);
  op.save(x);
  op.save(scale);
  Tensor y = op.empty({x.shape(), x.dtype()});
  const Tensor means = op.empty({x.shape().with(-1, 1), DType::float32});
  const Tensor deviations = op.like(means);
  op.save(means);
  op.save(deviations);
  return op.finish(std::move(y), [](Backward& step) {
    for (int i = 0; i < 3; ++i) step.make(i);
  });
}

Tensor logsumexp(const Tensor& x) {
  FusibleOp op("logsumexp", x);
  op.save(x);
  Tensor y = op.empty({x.shape().with(-1, 1), x.dtype()});
  op.like(x);  // exp(x - max)
  op.save(y);
  return op.finish(std::move(y), [](Backward& step) {
    const Tensor difference = step.temporary({step.shape(0), step.dtype(0)});
    const Tensor exponential = step.temporary(difference.layout());
    step.make(0);
  });
}

Tensor gather(const Tensor& x) {
  Op op("gather", x);
  op.save(x);
  return op.finish(op.empty({x.shape().with(-1, 1), x.dtype()}), [](Backward& step) { step.make(0); });
}

Tensor gather(const Tensor& x, const Tensor& index) {
  Op op("gather", x);
  op.save(index);
  op.save(x);
  return op.finish(op.empty({index.shape(), x.dtype()}), [](Backward& step) { step.make(0); });
}

Tensor argmax(const Tensor& x) {
  const auto grad_mode = no_grad(x.runtime());
  return Op("argmax", x).empty({x.shape().with(-1, 1), DType::int64});
}

std::pair<Tensor, Tensor> topk(const Tensor& x, int64_t k) {
  Op op("topk", x);
  Tensor values = op.empty({x.shape().with(-1, k), x.dtype()});
  const Tensor indexes = op.empty({values.shape(), DType::int64});
  op.save(indexes);
  return {op.finish(std::move(values), [](Backward& step) { step.make(0); }), indexes};
}

Tensor nll_loss(const Tensor& log_probs, const Tensor& labels) {
  const Tensor x = autocast_to_float(log_probs);
  FusibleOp op("nll_loss", x);
  op.save(x);
  op.save(labels);
  Tensor loss = op.empty({{}, x.dtype()});
  op.save(op.like(loss));  // the total weight
  return op.finish(std::move(loss), [](Backward& step) { step.make(0); });
}

// It names the dtype of its log-softmax, so autocast widens only the second half.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  return nll_loss(log_softmax(logits, logits.dtype()), labels);
}

}  // namespace willfit
