// The backends of scaled_dot_product_attention (aten/src/ATen/native/transformers), and the choice among them.
#include "tensor/autocast.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// The fused kernels work on [rows, tokens, heads, width].
Layout tokens_first(const Shape& shape, DType dtype) {
  return Layout({shape[0], shape[2], shape[1], shape[3]}, dtype).transposed(1, 2);
}

// Whether `empty_like` of this operand would have its tokens outside its heads.
bool lies_tokens_first(const Tensor& x) { return x.size(1) > 1 && x.layout().strides[2] > x.layout().strides[1]; }

// Two products over the scores, of which a causal kernel skips half.
double attention_flops(const Shape& query, int64_t keys, bool causal) {
  return static_cast<double>(query.elements()) * static_cast<double>(keys) * (causal ? 2 : 4);
}

struct FusedBackward {
  int64_t key_heads;
  int64_t keys;
  int32_t key_width;
  std::array<bool, 3> tokens_outside;  // for the gradient of each operand
  bool causal;

  void operator()(Backward& step) const {
    const Shape query = step.grad.shape().with(3, key_width);
    const Shape key = query.with(1, key_heads).with(2, keys);
    const std::array shapes{query, key, key.with(3, step.grad.size(3))};
    const DType dtype = step.grad.dtype();
    std::array<Tensor, 3> gradients;  // the kernel makes all three, needed or not
    for (int i = 0; i < 3; ++i) {
      const Shape& shape = shapes[i];
      gradients[i] = step.temporary(tokens_outside[i] ? tokens_first(shape, dtype) : Layout(shape, dtype));
      gradients[i]->is_view = true;
      step.pass(i, gradients[i]);
    }
    // An fp32 sum for the query's gradient, one float a row, and the key's and value's for each query head.
    const Shape rows = query.with(2, round_up(query[2], 128));
    const Tensor row_sums = step.temporary({rows.with(3, 1), DType::float32});
    const Tensor query_sum = step.temporary({rows.with(3, round_up(query[3], 32)), DType::float32});
    if (key_heads != query[1]) {
      const Tensor for_keys = step.temporary({query.with(2, keys), dtype});
      step.temporary(for_keys.layout());
    }
    step.runtime.work.flops += 2.5 * attention_flops(query, keys, causal);  // it computes the scores again
  }
};

Tensor fused(const char* name, const std::array<Tensor, 3>& operands, const Tensor& bias, bool follows_operands) {
  const auto& [query, key, value] = operands;
  Op op(name, query, key, value);
  op.save(bias);
  for (const Tensor& operand : operands) op.save(operand);
  FusedBackward backward{.key_heads = key.size(1),
                         .keys = key.size(2),
                         .key_width = static_cast<int32_t>(key.size(3)),
                         .tokens_outside = {},
                         .causal = !bias};
  for (int i = 0; i < 3; ++i) backward.tokens_outside[i] = !follows_operands || lies_tokens_first(operands[i]);

  op.count(attention_flops(query.shape(), key.size(2), backward.causal));
  const Shape shape = query.shape().with(3, value.size(3));
  Tensor output =
      op.empty(backward.tokens_outside[0] ? tokens_first(shape, query.dtype()) : Layout(shape, query.dtype()));
  op.save(output);
  op.save(op.empty({query.shape().with(3, 1), DType::float32}));       // the log of each row's sum
  for (int i = 0; i < 2; ++i) op.save(op.empty({{1}, DType::int64}));  // the random seed and offset
  return op.finish(std::move(output), backward);
}

Tensor efficient_attention(const std::array<Tensor, 3>& operands, const Tensor& mask) {
  Tensor bias;
  if (mask) {
    const auto part = counted_as(mask.runtime(), Part::attention);
    bias = pad(mask, 8);
  }
  return fused("efficient attention", operands, bias, false);
}

// Computes the whole score matrix, in fp32.
Tensor math_attention(const std::array<Tensor, 3>& operands, Tensor mask, bool has_dropout) {
  const DType dtype = operands[0].dtype();
  Runtime& runtime = operands[0].runtime();
  const Tensor wide_query = to(operands[0], DType::float32);
  const Tensor wide_key = to(operands[1], DType::float32);
  const Tensor wide_value = to(operands[2], DType::float32);
  const Tensor query = mul_scalar(wide_query);
  if (!mask) {
    const auto part = counted_as(runtime, Part::attention);
    mask = runtime.empty({{query.size(2), wide_key.size(2)}, DType::boolean}, "causal mask");
    mask = clone(mask);  // `tril`
    mask = to(mask, DType::float32);
  }
  // `repeat_interleave` always copies.
  const auto repeated = [&](const Tensor& x) {
    return x.size(1) == query.size(1) ? x : contiguous(repeat_heads(x, query.size(1)));
  };
  const Tensor key = repeated(wide_key);
  const Tensor value = repeated(wide_value);
  Tensor scores = mul_scalar(transpose(key, 2, 3));
  {
    const auto part = counted_as(runtime, Part::attention);
    scores = matmul(query, scores);
    scores = softmax(scores);
    scores = dropout(scores, has_dropout);
  }
  const Tensor returned_scores = to(scores, dtype);
  return to(matmul(scores, value), dtype);
}

}  // namespace

Tensor repeat_heads(const Tensor& x, int64_t heads) {
  if (x.size(1) == heads) return x;
  const Shape grouped{x.size(0), x.size(1), 1, x.size(2), x.size(3)};
  return reshape(expand(reshape(x, grouped), grouped.with(2, heads / x.size(1))), x.shape().with(1, heads));
}

Tensor flash_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  const Tensor output = fused("flash attention", {pad(query, 8), pad(key, 8), pad(value, 8)}, {}, true);
  return output.size(3) == query.size(3) ? output : slice(output, 3, query.size(3));
}

Tensor unfused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  Runtime& runtime = query.runtime();
  const Scoped no_autocast(runtime.autocast, std::nullopt);
  const Tensor bias = runtime.empty({mask.shape(), query.dtype()}, mask.label());
  return math_attention({query, key, value}, bias, false);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                                    bool has_dropout) {
  Runtime& runtime = query.runtime();
  Tensor bias;
  {
    const auto part = counted_as(runtime, Part::attention);
    bias = autocast_to_half(mask);
  }
  std::array<Tensor, 3> operands;
  operands[2] = autocast_to_half(value);
  operands[1] = autocast_to_half(key);
  operands[0] = autocast_to_half(query);
  const Scoped no_autocast(runtime.autocast, std::nullopt);
  const DType dtype = operands[0].dtype();
  if (bias) {
    const auto part = counted_as(runtime, Part::attention);
    bias = to(bias, dtype);
  }

  const bool ampere = runtime.context().setup().compute_capability >= 80;
  const int64_t width = query.size(3);
  const bool suits_flash = is_half(dtype) && width <= 256 && value.size(3) == width;
  if (!bias && ampere && suits_flash) return flash_attention(operands[0], operands[1], operands[2]);
  const bool aligned = width % (is_half(dtype) ? 8 : 4) == 0;
  if (key.size(1) == query.size(1) && aligned && (ampere || dtype != DType::bfloat16)) {
    return efficient_attention(operands, bias);
  }
  return math_attention(operands, bias, has_dropout);
}

}  // namespace willfit
