#include "methods/tiled_loss.h"

#include <algorithm>
#include <array>

#include "tensor/op.h"

namespace willfit {
namespace {

struct Tiles {
  int64_t tokens;
  int64_t words;
  int32_t hidden;
  DType rows_dtype;
  DType weight_dtype;
  DType dtype;

  // Runs over all tiles, and returns what is alive at the end: the tile, and the casts of its two operands.
  std::array<Tensor, 3> multiply(Runtime& runtime, int products) const {
    const auto part = counted_as(runtime, Part::logits);
    const int64_t tile_tokens = std::min<int64_t>(tokens, 4096);
    constexpr int64_t tile_words = 32768;
    std::array<Tensor, 3> buffers{runtime.empty({{tile_tokens, tile_words}, dtype}, "tile")};
    if (rows_dtype != dtype) buffers[1] = runtime.empty({{tile_tokens, hidden}, dtype}, "cast");
    for (int64_t left = words; weight_dtype != dtype && left > 0; left -= tile_words) {
      if (!runtime.in_backward) buffers[2].reset();  // only backward gives the cast a name
      buffers[2] = runtime.empty({{std::min(left, tile_words), hidden}, dtype}, "cast");
    }
    runtime.use_blas();
    runtime.work.flops += 2.0 * products * static_cast<double>(tokens) * static_cast<double>(words) * hidden;
    return buffers;
  }
};

}  // namespace

Tensor tiled_loss(const Tensor& hidden, const Tensor& weight, int64_t predicted) {
  const Shape flat{predicted, hidden.size(2)};
  Op gather("index", hidden);
  const Tensor rows = gather.finish(gather.empty({flat, hidden.dtype()}), [](Backward& step) { step.make(0); });

  const Tiles tiles{.tokens = flat[0],
                    .words = weight.size(0),
                    .hidden = static_cast<int32_t>(flat[1]),
                    .rows_dtype = rows.dtype(),
                    .weight_dtype = weight.dtype(),
                    .dtype = hidden.runtime().autocast.value_or(rows.dtype())};
  Op op("fused head", rows, weight);
  tiles.multiply(op.runtime, 1);
  op.save(rows);
  op.save(weight);
  return op.finish(op.empty({{}, DType::float32}), [tiles](Backward& step) {
    std::array<Tensor, 2> sums;
    for (int i = 0; i < 2; ++i) {
      step.make(i, {{i == 0 ? tiles.tokens : tiles.words, tiles.hidden}, DType::float32});
      sums[i] = step.results[i];
    }
    const auto buffers = tiles.multiply(step.runtime, 1 + step.needs(0) + step.needs(1));
    for (int i = 0; i < 2; ++i) {
      if (sums[i] && step.dtype(i) != DType::float32) step.make(i);
    }
  });
}

}  // namespace willfit
