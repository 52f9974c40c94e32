// The ops that chunked scans need beyond those of ops.h.
#pragma once

#include <functional>
#include <string_view>

#include "tensor/ops.h"

namespace willfit {

// Views.
Tensor permute(const Tensor& x, const Shape& order);
Tensor unsqueeze(const Tensor& x);  // at the end
// One entry along an axis, which goes. Its backward makes a gradient of the whole size.
Tensor select(const Tensor& x, int axis);
// `x[:length]`, which Python leaves out where that is all of it.
Tensor first(const Tensor& x, int axis, int64_t length);

// `x.to(dtype, memory_format=torch.contiguous_format)`, which leaves a tensor of that dtype as it is.
Tensor to_contiguous(const Tensor& x, DType dtype);
// `F.pad` to this length. It copies even where it adds nothing.
Tensor padded(const Tensor& x, int axis, int64_t length);
// `repeat_interleave` of [rows, tokens, heads, width] to this many heads.
Tensor spread_heads(const Tensor& x, int64_t heads);
// `target[index] = piece`. Rebind `target` to the result.
Tensor assign(const Tensor& target, const Tensor& piece);

Tensor sub(const Tensor& a, const Tensor& b);
Tensor softplus(const Tensor& x);
Tensor cumsum(const Tensor& x);

// Of two operands, such as "bln,bsn->bls". A label that the result lacks must be in both.
Tensor einsum(std::string_view equation, const Tensor& a, const Tensor& b);
// The same result as `(a * b).sum(...)` over broadcast operands. With `product` the caller keeps that tensor.
Tensor summed_product(std::string_view equation, const Tensor& a, const Tensor& b, Tensor* product = nullptr);
Tensor solve_triangular(const Tensor& system, const Tensor& right);
// Each channel of [rows, channels, tokens] with a filter of its own, after padding both ends. `bias` may be undefined.
Tensor depthwise_conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t padding);

// The identity on `x`, for a kernel with more inputs than a node has. Its backward makes the others' gradients.
Tensor also_reading(const Tensor& x, const Tensor& second, const Tensor& third = {});

// Calls `body` `count` times, or with `folds` only for the first and last few. In place of each call between, it
// saves what a call saves for backward. Calls after the first must be alike, and each must rebind `result`.
void repeat_alike(int64_t count, bool folds, Tensor& result, const std::function<void()>& body);

}  // namespace willfit
