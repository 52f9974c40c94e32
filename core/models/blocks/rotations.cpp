#include "models/blocks/rotations.h"

#include "tensor/scan_ops.h"

namespace willfit {
namespace {

Tensor turn_apart(const Tensor& a, const Tensor& b, const Pass::Positions& positions) {
  const Tensor cos = slice(positions.cos, -1, a.size(-1));
  const Tensor sin = slice(positions.sin, -1, a.size(-1));
  const auto joined = [&](const Tensor& straight, const Tensor& turned, auto join) {
    const Tensor kept = mul(straight, cos);
    return join(kept, mul(turned, sin));
  };
  const Tensor first = joined(a, b, sub);
  return cat(first, joined(b, a, add), -1);
}

}  // namespace

Tensor rotate_halves_apart(const Tensor& x, const Pass::Positions& positions) {
  const Split halves(x);
  const Tensor first = halves.take(x.size(-1) / 2);
  return turn_apart(first, halves.take(first.size(-1)), positions);
}

Tensor rotate_pairs_apart(const Tensor& x, const Pass::Positions& positions) {
  const Tensor even = slice(x, -1, x.size(-1) / 2);
  return turn_apart(even, slice(x, -1, even.size(-1)), positions);
}

Tensor rotate_as_complex(const Tensor& x, const Pass::Positions& positions) {
  const Tensor wide = to(x, DType::float32);
  return to(mul(wide, positions.cos), x.dtype());
}

Tensor rotate_tail_in_float(const Tensor& x, const Pass::Positions& positions) {
  const int64_t width = positions.cos.size(-1);
  const Split pieces(x);
  const Tensor rest = pieces.take(x.size(-1) - width);
  Tensor tail = pieces.take(width);
  {
    const Tensor straight = mul(to(tail, DType::float32), positions.cos);
    const Tensor even = slice(tail, -1, width / 2);
    Tensor turned = mul_scalar(slice(tail, -1, width / 2));
    turned = cat(turned, even, -1);
    turned = to(turned, DType::float32);
    turned = mul(turned, positions.sin);
    tail = add(straight, turned);
  }
  tail = to(tail, x.dtype());
  return cat(rest, tail, -1);
}

}  // namespace willfit
