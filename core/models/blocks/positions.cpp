#include "models/blocks/positions.h"

#include <algorithm>

#include "models/blocks/cache.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

Tensor rotate_whole(const Tensor& x, const Pass::Positions& positions) {
  const Tensor straight = mul(x, positions.cos);
  const Tensor first_half = slice(x, -1, x.size(-1) / 2);
  Tensor turned = slice(x, -1, x.size(-1) - first_half.size(-1));
  turned = mul_scalar(turned);
  turned = cat(turned, first_half, -1);
  turned = mul(turned, positions.sin);
  return add(straight, turned);
}

// Backward saves only the table, so a product with it is one with a number.
Tensor rotate_pairs(const Tensor& heads, bool as_complex) {
  const Tensor wide = to(transpose(heads, 1, 2), DType::float32);
  const auto product = [&] { return mul_scalar(slice(wide, -1, wide.size(-1) / 2)); };
  const auto component = [&] {
    const Tensor first = product();
    return add(first, product());
  };
  Tensor turned = as_complex ? mul_scalar(wide) : component();
  if (!as_complex) turned = cat(turned, component(), -1);
  return transpose(to(turned, heads.dtype()), 1, 2);
}

// SDPA needs no mask for what `is_causal` can say.
bool needs_mask(const Blueprint& plan, const Pass& pass, bool windowed) {
  if (plan.code.masks_inside_attention) return false;
  if (plan.code.attention != AttentionKind::sdpa) return plan.code.attention == AttentionKind::eager;
  const Batch& batch = pass.batch;
  if (batch.split.ring > 1) return false;
  if (plan.runtime.scope.fuses) return true;  // Dynamo cannot see that no row is padded
  const bool images_look_ahead = batch.pixels && plan.model.vision && plan.model.vision->tokens_see_each_other;
  return batch.padded || plan.code.masks_in_every_layer || (batch.packed && plan.code.boolean_masks) ||
         (pass.cache_length > 0 && (pass.past > 0 || plan.code.masks_fixed_cache_in_prefill)) || images_look_ahead ||
         (windowed && keys_read(plan, pass, true, batch.ids.size(1)) >= plan.model.window);
}

Tensor make_mask(const Blueprint& plan, const Tensor& embedded, const Pass& pass, bool windowed) {
  const int64_t tokens = embedded.size(1) * plan.model.token_shares * pass.batch.split.ulysses;
  const int64_t keys = keys_read(plan, pass, windowed, tokens);
  const DType dtype = plan.code.boolean_masks ? DType::boolean : embedded.dtype();
  const auto part = counted_as(plan.runtime, Part::attention);
  Tensor mask = plan.runtime.empty({{tokens, keys}, dtype}, "mask");
  mask = plan.runtime.empty({{embedded.size(0), 1, tokens, keys}, dtype}, "mask");
  if (plan.code.attention != AttentionKind::eager || !plan.code.boolean_masks) return mask;
  return plan.runtime.empty({mask.shape(), embedded.dtype()}, "mask");
}

}  // namespace

void make_rotation(const Blueprint& plan, const Tensor& embedded, const Batch& batch, Pass::Positions& positions) {
  if (plan.model.rotary_width == 0) return;
  const bool by_row = batch.packed || batch.has_own_positions || plan.model.rotary_axes > 1;
  const int64_t axes = plan.code.rotates_axes_once ? 1 : plan.model.rotary_axes;
  const Shape shape{by_row ? embedded.size(0) : 1, axes, embedded.size(1) * plan.model.token_shares,
                    plan.model.rotary_width};
  const Tensor angles = plan.runtime.empty({shape, DType::float32}, "rotary angles");
  const Tensor cos = plan.runtime.empty(angles.layout(), "cos");
  const Tensor sin = plan.runtime.empty(angles.layout(), "sin");
  const DType dtype = plan.code.rotates_in_float ? DType::float32 : embedded.dtype();
  positions.cos = to(cos, dtype);
  positions.sin = to(sin, dtype);
}

Pass::Positions pick_axes(const Pass::Positions& positions) {
  if (positions.cos.size(1) == 1) return positions;
  return {.cos = clone(slice(positions.cos, 1, 1)), .sin = clone(slice(positions.sin, 1, 1))};
}

Tensor rotate(const Blueprint& plan, const Tensor& x, const Pass::Positions& positions) {
  if (plan.code.fuses_rope) return x;  // in place
  if (plan.code.rotation != ModelCode::Rotation::halves) {
    return rotate_pairs(x, plan.code.rotation == ModelCode::Rotation::complex_pairs);
  }
  const int64_t rest = x.size(-1) - plan.model.rotary_width;
  if (rest == 0 && !plan.code.rope_rejoins_rest) return rotate_whole(x, positions);
  const Tensor front = slice(x, -1, plan.model.rotary_width);
  const Tensor back = slice(x, -1, rest);
  return cat(rotate_whole(front, positions), back, -1);
}

void make_masks(const Blueprint& plan, const Tensor& embedded, Pass& pass) {
  const auto has_layer = [&](bool windowed) { return std::ranges::count(plan.model.window_in_layer, windowed) > 0; };
  if (plan.code.masks_in_every_layer) {
    if (needs_mask(plan, pass, false)) pass.windowed.mask = pass.full.mask = make_mask(plan, embedded, pass, false);
    return;
  }
  if (has_layer(false) && needs_mask(plan, pass, false)) pass.full.mask = make_mask(plan, embedded, pass, false);
  if (has_layer(true) && needs_mask(plan, pass, true)) pass.windowed.mask = make_mask(plan, embedded, pass, true);
}

}  // namespace willfit
