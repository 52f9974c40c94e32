// The ops that models are written in. They are named as in PyTorch, and follow CUDA's kernels and autocast rules.
//
// Write one op a statement. In Python a temporary dies when its consumer returns, but in C++ it lives to the
// semicolon, and compilers differ in the order of arguments. `x = op(x)` behaves alike in both.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "tensor/tensor.h"

namespace willfit {

// Views. `reshape` and `contiguous` copy only where the strides demand it.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor contiguous(const Tensor& x);
Tensor transpose(const Tensor& x, int a, int b);
Tensor expand(const Tensor& x, const Shape& shape);
Tensor detach(const Tensor& x);
// `length` entries along an axis. Its backward makes a gradient of the whole size.
Tensor slice(const Tensor& x, int axis, int64_t length);

// `x.split(...)`, or a loop over its rows: take the pieces in turn. One backward joins their gradients.
class Split {
 public:
  explicit Split(const Tensor& x, int axis = -1);
  Tensor take(int64_t width) const;

 private:
  Tensor whole_;
  int axis_;
};

// Elementwise.
Tensor to(const Tensor& x, DType dtype);
Tensor clone(const Tensor& x);
// `x.to(device)`, for the card of the current scope. It may be undefined.
Tensor to_this_card(const Tensor& x);
Tensor add(const Tensor& a, const Tensor& b);
// `target.add_(other)`. Rebind `target` to the result.
Tensor add_into(const Tensor& target, const Tensor& other);
Tensor mul(const Tensor& a, const Tensor& b);
Tensor add_scalar(const Tensor& x);
Tensor mul_scalar(const Tensor& x);  // also division by a number, and negation
Tensor pow(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor clamp(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x);
Tensor dropout(const Tensor& x, bool active);
// `where(mask, x, number)`, or `masked_fill`.
Tensor masked_fill(const Tensor& x, const Tensor& mask);
// `x / x.sum(-1, keepdim=True)`.
Tensor normalize(const Tensor& x);
// `cap * tanh(x / cap)`. It takes its argument, so that a caller can let go of it.
Tensor softcap(Tensor x);

// Products. `bias` may be undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias);
// GPT-2's Conv1D, whose weight is [in, out].
Tensor addmm(const Tensor& x, const Tensor& weight, const Tensor& bias);
// Of two tensors with the same leading axes.
Tensor matmul(const Tensor& a, const Tensor& b);
// `base + a @ b`, all of rank 3.
Tensor baddbmm(const Tensor& base, const Tensor& a, const Tensor& b);
// Sorted rows through their experts' [experts, out, in] weights. Autocast leaves it alone.
Tensor grouped_linear(const Tensor& input, const Tensor& weights);

// Reductions. They keep the axis, with size 1.
Tensor mean(const Tensor& x, int axis);
Tensor sum(const Tensor& x, int axis);
// These work along the last axis.
Tensor softmax(const Tensor& x, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& x, std::optional<DType> dtype = {});
Tensor layer_norm(const Tensor& input, const Tensor& weight, const Tensor& bias);
Tensor logsumexp(const Tensor& x);
// One entry of each row.
Tensor gather(const Tensor& x);
// The entries of each row that `index` names.
Tensor gather(const Tensor& x, const Tensor& index);
Tensor argmax(const Tensor& x);
std::pair<Tensor, Tensor> topk(const Tensor& x, int64_t k);  // values and indexes
Tensor nll_loss(const Tensor& log_probs, const Tensor& labels);
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

// Indexing and joining.
Tensor embedding(const Tensor& weight, const Tensor& ids);
// `x[index]` along the first axis.
Tensor index_rows(const Tensor& x, const Tensor& index);
// `target.index_add_(0, index, source)`. Rebind `target` to the result.
Tensor index_add(const Tensor& target, const Tensor& index, const Tensor& source);
// A new tensor of `rows` rows, with the source's at the indexes.
Tensor scatter_rows(const Tensor& source, const Tensor& index, int64_t rows);
// `b` may be undefined, as an empty cache is.
Tensor cat(const Tensor& a, const Tensor& b, int axis);
// One new tensor, however many pieces there are.
Tensor cat(std::span<const Tensor> pieces, int axis);
// Pads the last axis to a multiple of `step`.
Tensor pad(const Tensor& x, int64_t step);

// Attention over [rows, heads, tokens, width]. Keys and values may have fewer heads, and values another width.
Tensor flash_attention(const Tensor& query, const Tensor& key, const Tensor& value);
// With CUDA's choice of backend. Without a mask it is causal.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                                    bool has_dropout);
// Its last resort, which makes the whole score matrix.
Tensor unfused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask);
// Gives keys or values one head for each of `heads`.
Tensor repeat_heads(const Tensor& x, int64_t heads);

// Liger's Triton kernels. Their backward writes over what it no longer needs.
Tensor fused_rms_norm(const Tensor& input, const Tensor& weight, bool overwrites_gradient);
Tensor fused_gate(const Tensor& gate, const Tensor& up);  // activation(gate) * up
Tensor fused_cross_entropy(const Tensor& logits);

// The identity, which calls `hook` when its gradient passes. The hook must outlive the graph.
Tensor on_backward(const Tensor& x, const std::function<void()>& hook);

}  // namespace willfit
