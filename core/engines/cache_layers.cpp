#include "engines/cache_layers.h"

#include <algorithm>
#include <span>

#include "engines/rank_weights.h"

namespace willfit {
namespace {

using MixerKind = Mixer::Kind;

// Sparse attention keeps its values in 8 bits, with a float32 scale for every 128.
int64_t with_scales(int64_t values) { return values + (ceil_div(values, 128) * size_of(DType::float32)); }

// A latent is not split over ranks, and a rank has at least one head of keys.
int64_t entry_bytes(const Deployment& options, const Architecture& model, const Mixer& mixer) {
  const int64_t item = options.fp8_cache ? 1 : size_of(options.dtype);
  if (mixer.kind == MixerKind::attention)
    return 2 * ceil_div(mixer.heads, options.tensor_parallel) * mixer.width * item;
  if (mixer.index_width == 0 || !options.fp8_cache) return mixer.width * item;
  const int64_t rotated = std::min(model.rotary_width, mixer.width);
  return with_scales(mixer.width - rotated) + (rotated * size_of(DType::bfloat16));
}

std::vector<CacheLayer> layers_of(const Deployment& options, const Architecture& model, std::span<const Mixer> mixers) {
  std::vector<CacheLayer> layers;
  for (const Mixer& mixer : mixers) {
    if (mixer.kind == MixerKind::none) continue;
    if (mixer.kind == MixerKind::recurrent) {
      const int64_t ranks = options.tensor_parallel;
      layers.push_back(
          {.convolution_bytes = ceil_div(mixer.convolution, ranks) * size_of(options.dtype),
           .state_bytes = ceil_div(mixer.state, ranks) * size_of(options.state_dtype.value_or(options.dtype))});
      continue;
    }
    const int64_t entry = entry_bytes(options, model, mixer);
    const bool keeps_both = mixer.compression > 1 && mixer.window > 0;  // the window whole, and the rest compressed
    if (keeps_both) layers.push_back({.entry_bytes = entry, .window = mixer.window});
    layers.push_back({.entry_bytes = entry + with_scales(mixer.index_width),
                      .compression = mixer.compression,
                      .window = keeps_both ? 0 : mixer.window});
  }
  return layers;
}

}  // namespace

std::vector<CacheLayer> cache_layers(const Deployment& options, const Architecture& model) {
  return layers_of(options, model, std::span(model.mixers).last(layers_on_rank(options, model)));
}

// A model's own draft layers attend, also where most of its layers are recurrent.
std::vector<CacheLayer> draft_cache_layers(const Deployment& options, const Architecture& model) {
  const Draft& draft = options.draft;
  if (draft.model) return layers_of(options, *draft.model, draft.model->mixers);
  const auto last = std::ranges::find_if(model.mixers.rbegin(), model.mixers.rend(), [](const Mixer& mixer) {
    return mixer.kind == MixerKind::attention || mixer.kind == MixerKind::latent;
  });
  if (draft.kind != Draft::Kind::own_layers || last == model.mixers.rend()) return {};
  return layers_of(options, model, std::vector<Mixer>(model.draft_layers, *last));
}

bool has_mixer(const Architecture& model, Mixer::Kind kind) {
  return std::ranges::count(model.mixers, kind, &Mixer::kind) > 0;
}

}  // namespace willfit
