// The backward rules follow PyTorch's tools/autograd/derivatives.yaml, temporaries included.
#include "tensor/autocast.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

void one_gradient(Backward& step) { step.make(0, step.like_grad()); }

// Such as `grad * (n * x.pow(n - 1))`: in C++ both temporaries live until the product exists.
void gradient_after_two_temporaries(Backward& step) {
  const Tensor first = step.temporary(step.like_grad());
  const Tensor second = step.temporary(step.like_grad());
  one_gradient(step);
}

Tensor saving_input(const char* name, const Tensor& x, void (*backward)(Backward&) = one_gradient) {
  FusibleOp op(name, x);
  op.save(x);
  return op.finish(op.like(x), backward);
}

Tensor saving_output(const char* name, const Tensor& x, void (*backward)(Backward&) = one_gradient) {
  FusibleOp op(name, x);
  Tensor y = op.like(x);
  op.save(y);
  return op.finish(std::move(y), backward);
}

Tensor passing_gradient(const char* name, const Tensor& x) {
  FusibleOp op(name, x);
  return op.finish(op.like(x), [](Backward& step) { step.pass(0, step.grad); });
}

Layout broadcast(const Tensor& a, const Tensor& b) {
  return elementwise_layout(a.layout(), b.layout(), promote(a.dtype(), b.dtype()));
}

Tensor fused_cast(Op& op, const Tensor& x, const Layout& layout) {
  if (Storage* known = known_cast(x, layout.dtype)) return Tensor(op.runtime.tensors.make(known, layout));
  Tensor y = op.empty(layout);
  // The partitioner sees a cast there and back as a copy, which counts where the original is saved too.
  const bool can_undo = x.layout().bytes() == x->storage->bytes && (x->cast || !x->storage->is_saved);
  if (Formula* formula = y->storage->formula) formula->is_cast = can_undo;
  if (!x->is_weight && !op.runtime.stopped) x->cast = y->storage;
  return y;
}

}  // namespace

Tensor to(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  FusibleOp op("cast", x);
  const auto part = counted_as(op.runtime, x->is_weight ? Part::weight_copies : op.runtime.scope.part);
  const Layout layout = layout_like(x.layout(), dtype);
  Tensor y = op.runtime.scope.fuses ? fused_cast(op, x, layout) : op.empty(layout);
  y->is_weight = x->is_weight;
  return op.finish(std::move(y), [](Backward& step) { step.make(0, layout_like(step.grad.layout(), step.dtype(0))); });
}

Tensor to_this_card(const Tensor& x) {
  if (!x || &x.memory() == &x.runtime().context()) return x;
  Op op("copy between cards", x);
  return op.finish(op.runtime.copy_to(op.runtime.context(), x),
                   [source = &x.memory()](Backward& step) { step.pass(0, step.runtime.copy_to(*source, step.grad)); });
}

Tensor add(const Tensor& a, const Tensor& b) {
  FusibleOp op("add", a, b);
  return op.finish(op.empty(broadcast(a, b)), [](Backward& step) {
    step.pass(0, step.grad);
    step.pass(1, step.grad);
  });
}

Tensor add_into(const Tensor& target, const Tensor& other) {
  Op op("add", target, other);
  op.count(static_cast<double>(target.elements()));
  return op.finish(detach(target), [](Backward& step) {
    step.pass(0, step.grad);
    step.pass(1, step.grad);
  });
}

Tensor mul(const Tensor& a, const Tensor& b) {
  FusibleOp op("mul", a, b);
  if (op.needs_grad(0)) op.save(b);
  if (op.needs_grad(1)) op.save(a);
  return op.finish(op.empty(broadcast(a, b)), [](Backward& step) {
    const Layout layout = step.like_grad();
    if (step.needs(1)) step.pass(1, step.temporary(layout));
    if (step.needs(0)) step.pass(0, step.temporary(layout));
  });
}

Tensor mul_scalar(const Tensor& x) {
  FusibleOp op("scale", x);
  return op.finish(op.like(x), &one_gradient);
}

Tensor clone(const Tensor& x) { return passing_gradient("copy", x); }
Tensor add_scalar(const Tensor& x) { return passing_gradient("add", x); }
Tensor pow(const Tensor& x) { return saving_input("pow", autocast_to_float(x), gradient_after_two_temporaries); }
Tensor rsqrt(const Tensor& x) { return saving_output("rsqrt", autocast_to_float(x), gradient_after_two_temporaries); }
Tensor exp(const Tensor& x) { return saving_output("exp", autocast_to_float(x)); }
Tensor tanh(const Tensor& x) { return saving_output("tanh", x); }
Tensor sigmoid(const Tensor& x) { return saving_output("sigmoid", x); }
Tensor relu(const Tensor& x) { return saving_output("relu", x); }
Tensor silu(const Tensor& x) { return saving_input("silu", x); }
Tensor gelu(const Tensor& x) { return saving_input("gelu", x); }

Tensor clamp(const Tensor& x) {
  return saving_input("clamp", x, [](Backward& step) {
    const Tensor is_inside = step.temporary({step.grad.shape(), DType::boolean});
    one_gradient(step);
  });
}

Tensor dropout(const Tensor& x, bool active) {
  if (!active) return x;
  FusibleOp op("dropout", x);
  const Tensor mask = op.empty(layout_like(x.layout(), DType::boolean));
  write(mask);  // random numbers are not drawn again
  Tensor y = op.like(x);
  op.save(mask);
  return op.finish(std::move(y), &one_gradient);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask) {
  FusibleOp op("masked_fill", x);
  op.save(mask);
  return op.finish(op.like(x), &one_gradient);
}

Tensor normalize(const Tensor& x) { return mul(x, sum(x, -1)); }

Tensor softcap(Tensor x) {
  x = mul_scalar(x);
  x = tanh(x);
  return mul_scalar(x);
}

}  // namespace willfit
