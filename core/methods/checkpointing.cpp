#include "methods/checkpointing.h"

#include <utility>

#include "models/blocks/decoder.h"
#include "models/blocks/linear.h"

namespace willfit {
namespace {

class Checkpointed : public Module {
 public:
  Checkpointed(Slot layer, Checkpointing kind, bool keeps_results = false)
      : layer_(add_child("", std::move(layer))), kind_(kind), keeps_results_(keeps_results) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    if (!pass.training) return (*layer_)(x, pass);
    const bool keeps = keeps_results_ && x.runtime().grad_enabled;
    const Scoped kept(pass.kept, keeps ? std::make_shared<KeptResults>() : nullptr);
    // The copy of the pass keeps its masks and rotations alive for the second run.
    const auto run = [this, pass](const Tensor& input) mutable {
      Tensor output = (*layer_)(input, pass);
      pass.cache = pass.router_logits = pass.hidden_states = nullptr;  // only the first run hands anything back
      pass.scores.reset();
      if (pass.kept) pass.kept->is_second_run = true;
      return output;
    };
    return checkpoint(kind_, run, x);
  }

 private:
  Slot& layer_;
  Checkpointing kind_;
  bool keeps_results_;
};

class KeepsResult : public Module {
 public:
  explicit KeepsResult(Slot product) : product_(add_child("", std::move(product))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    return unless_kept(pass, [&] { return (*product_)(x, pass); });
  }

 private:
  Slot& product_;
};

// torchtitan's policy, which passes over routers.
void keep_matmuls(Module& layer, const Selection& selection) {
  std::vector<Slot*> products;
  const Slot* keys = nullptr;  // which lie between two that are kept
  for_each_slot(layer, [&](std::string_view path, Slot& slot) {
    if (dynamic_cast<Linear*>(slot.get()) && !path.ends_with("router.gate")) products.push_back(&slot);
    if (selection.joins_qkv && path.ends_with("k_proj")) keys = &slot;
  });
  if (!selection.keeps_last_matmul) products.pop_back();
  for (size_t i = 0; i < products.size(); ++i) {
    if (i % 2 != 0 && products[i] != keys && !selection.keeps_every_matmul) continue;
    *products[i] = std::make_unique<KeepsResult>(std::move(*products[i]));
  }
}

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

void enable_checkpointing(CausalLm& model, Checkpointing kind, const Selection& selection) {
  if (kind == Checkpointing::off) return;
  int64_t layers = 0;
  for_each_slot(model, [&](std::string_view, Slot& slot) {
    const auto* layer = dynamic_cast<DecoderLayer*>(slot.get());
    if (!layer || !layer->is_checkpointed || ++layers % selection.every != 0) return;
    if (selection.keeps_costly_ops) keep_matmuls(*slot, selection);
    slot = std::make_unique<Checkpointed>(std::move(slot), kind, selection.keeps_costly_ops);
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
