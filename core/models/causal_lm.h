#pragma once

#include "models/blueprint.h"

namespace willfit {

// `AutoModelForCausalLM`: a body and a head. Calling it on token ids gives the loss, or with no loss the logits.
class CausalLm : public Module {
 public:
  explicit CausalLm(const Blueprint& plan);

  // The head's result for these hidden states, capped where the model does that.
  Tensor logits(const Tensor& hidden, Pass& pass) const;
  // What the tower makes of the batch's pixels.
  Tensor image_features(Pass& pass) const;
  // The matrix of the head, for losses that never call it.
  const Tensor& head_weight() const;
  // A module from hidden states to the loss.
  void set_loss(Slot loss);
  Slot* loss() const { return loss_; }

  const Architecture& architecture;
  const ModelCode& code;
  Slot& body;
  Slot& head;
  Slot& input_embedding;
  bool loss_reads_head = false;  // through `head_weight`, without calling it

 protected:
  Tensor forward(const Tensor& ids, Pass& pass) override;

 private:
  Slot& add_body(const Blueprint& plan);

  Slot* loss_ = nullptr;
};

// Visits each slot of the model, built without memory.
void for_each_module(const Architecture& architecture, const ModelCode& code,
                     const std::function<void(std::string_view path, Slot& slot)>& visit);

int64_t count_parameters(const Architecture& architecture);

// The dotted paths of the modules that hold parameters, sorted. A user's patterns are matched against them.
std::vector<std::string> module_paths(const Architecture& architecture, const ModelCode& code);

}  // namespace willfit
