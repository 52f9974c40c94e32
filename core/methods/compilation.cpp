#include "methods/compilation.h"

#include <utility>

#include "models/blocks/decoder.h"
#include "tensor/fusion.h"

namespace willfit {
namespace {

class CompiledLayer : public Module {
 public:
  explicit CompiledLayer(Slot layer) : layer_(add_child("", std::move(layer))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    hand_over(x);
    return compiled(true, x.runtime(), [&] { return (*layer_)(x, pass); });
  }

 private:
  Slot& layer_;
};

}  // namespace

void compile_layers(CausalLm& model) {
  for_each_slot(model, [](std::string_view, Slot& slot) {
    if (dynamic_cast<DecoderLayer*>(slot.get())) slot = std::make_unique<CompiledLayer>(std::move(slot));
  });
}

}  // namespace willfit
