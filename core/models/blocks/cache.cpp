#include "models/blocks/cache.h"

#include <algorithm>
#include <span>

#include "tensor/ops.h"

namespace willfit {
namespace {

Tensor with_length(const Tensor& states, int64_t tokens, DType dtype) {
  return states.runtime().empty({states.shape().with(2, tokens), dtype}, "cache");
}

// A dynamic layer's first update.
void start_growing(const Blueprint& plan, Heads& heads) {
  if (!plan.code.cache_copies) return;
  const Tensor key = cat(heads.key, {}, 2);
  const bool widens = plan.code.cache_widens_values && heads.value.dtype() != key.dtype();
  heads.value = widens ? to(contiguous(heads.value), key.dtype()) : cat(heads.value, {}, 2);
  heads.key = key;
}

int64_t fixed_length(const Blueprint& plan, const Pass& pass, bool windowed) {
  return windowed ? std::min(pass.cache_length, plan.model.window) : pass.cache_length;
}

// Each layer that caches anything has two entries.
size_t first_entry(const Architecture& model, int layer) {
  const auto earlier = std::span(model.mixers).first(layer);
  return 2 * (earlier.size() - std::ranges::count(earlier, Mixer::Kind::none, &Mixer::kind));
}

}  // namespace

int64_t keys_read(const Blueprint& plan, const Pass& pass, bool windowed, int64_t tokens) {
  if (pass.cache_length > 0) return std::max(fixed_length(plan, pass, windowed), tokens);
  return tokens + (windowed && plan.code.cache_trims_windows ? std::min(pass.past, plan.model.window - 1) : pass.past);
}

void update_cache(const Blueprint& plan, const Pass& pass, int layer, Heads& heads) {
  const auto part = counted_as(plan.runtime, Part::kv_cache);
  std::vector<Tensor>& cache = *pass.cache;
  const bool windowed = plan.model.window_in_layer[layer];
  const size_t entry = first_entry(plan.model, layer);
  const auto place = [&] { return cache.begin() + static_cast<std::ptrdiff_t>(std::min(entry, cache.size())); };
  if (pass.past == 0 && pass.cache_length == 0) {
    start_growing(plan, heads);
    cache.insert(place(), {heads.key, heads.value});
    return;
  }
  if (pass.past == 0) {
    const auto fixed = [&](const Tensor& x) {
      return with_length(x, fixed_length(plan, pass, windowed), heads.key.dtype());
    };
    cache.insert(place(), {fixed(heads.key), fixed(heads.value)});
  }
  Tensor& keys = cache[entry];
  Tensor& values = cache[entry + 1];
  if (pass.cache_length == 0) {
    const int64_t length = keys_read(plan, pass, windowed, heads.key.size(2));
    // A sliding layer joins both before it lets go of either.
    const Tensor old_keys = windowed && plan.code.cache_trims_windows ? keys : Tensor();
    keys = with_length(keys, length, keys.dtype());
    values = with_length(values, length, values.dtype());
  }
  if (keys.size(2) < heads.key.size(2)) return;  // a prompt longer than a fixed window is read as it is
  const bool is_trimmed = pass.past == 0 && !plan.code.masks_fixed_cache_in_prefill &&
                          plan.code.attention == AttentionKind::sdpa && !pass.batch.padded;
  const int64_t length = is_trimmed ? heads.key.size(2) : keys.size(2);
  heads.key = slice(keys, 2, length);
  heads.value = slice(values, 2, length);
}

Tensor update_side_cache(const Blueprint& plan, const Pass& pass, int64_t number, const Tensor& states,
                         int64_t length) {
  const auto part = counted_as(plan.runtime, Part::kv_cache);
  Tensor& kept = pass.past == 0 ? pass.cache->emplace_back(states) : (*pass.cache)[2 * plan.model.layers + number];
  if (kept.size(1) < length) kept = plan.runtime.empty({kept.shape().with(1, length), kept.dtype()}, "cache");
  return kept;
}

}  // namespace willfit
