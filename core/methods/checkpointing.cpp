#include "methods/checkpointing.h"

#include <utility>

#include "models/blocks/decoder.h"

namespace willfit {
namespace {

class Checkpointed : public Module {
 public:
  Checkpointed(Slot layer, Checkpointing kind) : layer_(add_child("", std::move(layer))), kind_(kind) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    if (!pass.training) return (*layer_)(x, pass);
    // The copy of the pass keeps its masks and rotations alive for the second run.
    const auto run = [this, pass](const Tensor& input) mutable {
      Tensor output = (*layer_)(input, pass);
      pass.cache = pass.router_logits = pass.hidden_states = nullptr;  // only the first run hands anything back
      pass.scores.reset();
      return output;
    };
    return checkpoint(kind_, run, x);
  }

 private:
  Slot& layer_;
  Checkpointing kind_;
};

class RequiresGrad : public Module {
 public:
  explicit RequiresGrad(Slot embedding) : embedding_(add_child("", std::move(embedding))) {}

 protected:
  Tensor forward(const Tensor& ids, Pass& pass) override {
    Tensor embedded = (*embedding_)(ids, pass);
    embedded->requires_grad = true;
    return embedded;
  }

 private:
  Slot& embedding_;
};

}  // namespace

void enable_checkpointing(CausalLm& model, Checkpointing kind) {
  if (kind == Checkpointing::off) return;
  for_each_slot(model, [&](std::string_view, Slot& slot) {
    const auto* layer = dynamic_cast<DecoderLayer*>(slot.get());
    if (layer && layer->is_checkpointed) slot = std::make_unique<Checkpointed>(std::move(slot), kind);
  });
}

void checkpoint_inside_layers(CausalLm& model) {
  for_each_slot(model, [](std::string_view, Slot& layer) {
    if (!dynamic_cast<DecoderLayer*>(layer.get())) return;
    for (Module::Child& block : layer->children) {
      block.slot = std::make_unique<Checkpointed>(std::move(block.slot), Checkpointing::non_reentrant);
    }
  });
}

void enable_input_gradients(CausalLm& model) {
  model.input_embedding = std::make_unique<RequiresGrad>(std::move(model.input_embedding));
  if (!model.architecture.vision || !model.code.towers_take_input_gradients) return;
  Slot& patches = model.children.front().slot->children.front().slot;
  patches = std::make_unique<RequiresGrad>(std::move(patches));
}

}  // namespace willfit
