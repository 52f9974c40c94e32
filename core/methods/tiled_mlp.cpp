// Axolotl's monkeypatch/tiled_mlp.
#include "methods/tiled_mlp.h"

#include <algorithm>
#include <utility>

#include "models/blocks/decoder.h"
#include "tensor/autograd.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class TiledMlp : public Module {
 public:
  TiledMlp(Slot mlp, const MlpTiles& tiles) : mlp_(add_child("", std::move(mlp))), tiles_(tiles) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const int64_t tokens = x.size(1);
    const int64_t width = ceil_div(tokens, tiles_.count > 0 ? tiles_.count : ceil_div(tokens, tiles_.most_tokens));
    const auto run = [this, own = Pass{.training = pass.training, .adapters_on = pass.adapters_on}](
                         const Tensor& tile) mutable { return (*mlp_)(tile, own); };
    const Split whole(x, 1);
    std::vector<Tensor> results;
    for (int64_t left = tokens; left > 0; left -= width) {
      results.push_back(checkpoint(Checkpointing::non_reentrant, run, whole.take(std::min(left, width))));
    }
    return cat(results, 1);
  }

 private:
  Slot& mlp_;
  MlpTiles tiles_;
};

}  // namespace

void tile_mlps(CausalLm& model, const MlpTiles& tiles) {
  if (!tiles.is_on()) return;
  for_each_slot(model, [&](std::string_view, Slot& layer) {
    if (!dynamic_cast<DecoderLayer*>(layer.get())) return;
    for (Module::Child& block : layer->children) {
      if (block.name == "mlp") block.slot = std::make_unique<TiledMlp>(std::move(block.slot), tiles);
    }
  });
}

}  // namespace willfit
