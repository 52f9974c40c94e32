#include "models/blocks/attention_kernels.h"

#include <utility>

#include "tensor/fusion.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

Heads with_repeated_heads(const Heads& heads) {
  Heads repeated = heads;
  repeated.key = repeat_heads(heads.key, heads.query.size(1));
  repeated.value = repeat_heads(heads.value, heads.query.size(1));
  return repeated;
}

// Each head's sink joins the softmax as one more key, and is then dropped.
Tensor eager_with_sinks(const Blueprint& plan, const Heads& given, const Tensor& mask, const Tensor& sinks,
                        Pass& pass) {
  const Heads heads = with_repeated_heads(given);
  Tensor combined;
  Tensor probabilities;
  {
    const auto part = counted_as(plan.runtime, Part::attention);
    Tensor scores = matmul(heads.query, transpose(heads.key, 2, 3));
    scores = mul_scalar(scores);
    if (mask) scores = add(scores, mask);
    combined = cat(
        scores, expand(reshape(first(sinks, 0, scores.size(1)), {scores.size(1), 1, 1}), scores.shape().with(3, 1)), 3);
    combined = sub(combined, topk(combined, 1).first);
    probabilities = softmax(combined, combined.dtype());
    const Tensor kept = dropout(slice(probabilities, 3, scores.size(3)), plan.model.attention_dropout && pass.training);
    pass.scores = to(kept, heads.value.dtype());
  }
  return contiguous(transpose(matmul(pass.scores, heads.value), 1, 2));
}

Tensor eager(const Blueprint& plan, const Heads& given, const Tensor& mask, const Tensor& stored_mask, Pass& pass) {
  const Heads heads = with_repeated_heads(given);
  Tensor scores;
  {
    const auto part = counted_as(plan.runtime, Part::attention);
    const auto operand = [&](const Tensor& x) { return plan.model.scores_in_float ? to(x, DType::float32) : x; };
    scores = operand(heads.query);
    scores = matmul(scores, transpose(operand(heads.key), 2, 3));
    scores = mul_scalar(scores);
    if (plan.model.caps_scores) scores = softcap(std::move(scores));
    if (stored_mask) scores = masked_fill(scores, stored_mask);
    if (mask) scores = add(scores, mask);
    if (plan.model.caps_scores) write(scores);  // the partitioner recomputes no later reader of the layers' mask
    if (plan.code.masks_inside_attention) {
      scores = add(scores, plan.runtime.empty({{scores.size(2), scores.size(3)}, DType::float32}, "mask"));
    }
    if (plan.code.clamps_scores) scores = clamp(scores);
    if (plan.code.narrows_softmax_at_once) {
      scores = to(softmax(scores), heads.value.dtype());
    } else if (!plan.model.softmax_in_float) {
      scores = softmax(scores);
      scores = to(scores, heads.value.dtype());
    } else {
      scores = to(softmax(scores, DType::float32), heads.query.dtype());
    }
    scores = dropout(scores, plan.model.attention_dropout && pass.training);
    pass.scores = scores;
  }
  return contiguous(transpose(matmul(scores, heads.value), 1, 2));
}

Tensor sdpa(const Blueprint& plan, const Heads& given, const Tensor& mask, const Pass& pass) {
  const bool is_narrow = given.key.size(3) <= 256 && given.key.size(3) == given.value.size(3);
  const bool takes_groups =
      plan.code.sdpa_takes_grouped_heads && !mask && (is_narrow || plan.code.sdpa_groups_wide_heads);
  const bool has_groups = given.key.size(1) < given.query.size(1);
  if (!takes_groups && has_groups && given.query.size(2) == 1 && plan.code.sdpa_packs_heads_to_decode) {
    const Shape shape = given.query.shape();
    const Tensor query = reshape(given.query, {shape[0], given.key.size(1), shape[1] / given.key.size(1), shape[3]});
    return reshape(scaled_dot_product_attention(query, given.key, given.value, mask, false),
                   {shape[0], 1, shape[1], shape[3]});
  }
  Heads heads = takes_groups ? given : with_repeated_heads(given);
  if (plan.code.sdpa_makes_contiguous) {
    for (Tensor* x : {&heads.query, &heads.key, &heads.value}) *x = contiguous(*x);
  }
  const Tensor output = scaled_dot_product_attention(heads.query, heads.key, heads.value, mask,
                                                     plan.model.attention_dropout && pass.training);
  return contiguous(transpose(output, 1, 2));
}

// Gathers the tokens that are not padding into one row. At worst that is all of them but one.
Tensor unpadded(const Tensor& x, const Tensor& index) {
  const Shape flat{x.size(0) * x.size(2), x.size(1), x.size(3)};
  const Tensor tokens = index_rows(reshape(transpose(x, 1, 2), flat), index);
  return transpose(reshape(tokens, {1, flat[0], flat[1], flat[2]}), 1, 2);
}

Tensor flash(const Blueprint& plan, const Heads& given, const Pass& pass) {
  const Heads repeated = plan.code.flash_repeats_heads ? with_repeated_heads(given) : given;
  Heads heads = repeated;
  if (heads.query.dtype() == DType::float32) {
    const DType half = plan.runtime.autocast.value_or(is_half(plan.dtype) ? plan.dtype : DType::float16);
    for (Tensor* x : {&heads.query, &heads.key, &heads.value}) *x = to(*x, half);
  }
  if (!pass.batch.padded) return transpose(flash_attention(heads.query, heads.key, heads.value), 1, 2);

  const Shape shape = transpose(heads.query, 1, 2).shape();
  const Tensor index = plan.runtime.empty({{shape[0] * shape[1]}, DType::int64}, "token indexes");
  const int64_t keys = shape[0] * heads.key.size(2);
  const Tensor key_index = keys == index.size(0) ? index : plan.runtime.empty({{keys}, DType::int64}, "token indexes");
  const Tensor key = unpadded(heads.key, key_index);
  const Tensor value = unpadded(heads.value, key_index);
  const Tensor query = unpadded(heads.query, index);
  const Tensor output = transpose(flash_attention(query, key, value), 1, 2);
  return reshape(scatter_rows(reshape(output, {index.size(0), shape[2], shape[3]}), index, index.size(0)), shape);
}

}  // namespace

Tensor attend(const Blueprint& plan, const Heads& heads, const Tensor& mask, const Tensor& stored_mask, Pass& pass,
              const Tensor& sinks) {
  switch (plan.code.attention) {
    case AttentionKind::eager:
      return sinks ? eager_with_sinks(plan, heads, mask, sinks, pass) : eager(plan, heads, mask, stored_mask, pass);
    case AttentionKind::sdpa: return sdpa(plan, heads, mask, pass);
    case AttentionKind::flash: break;
  }
  return flash(plan, heads, pass);
}

}  // namespace willfit
