#include "models/causal_lm.h"

#include <utility>

#include "models/blocks/linear.h"
#include "tensor/ops.h"

namespace willfit {

CausalLm::CausalLm(const Blueprint& plan)
    : architecture(plan.model),
      body(add_child(architecture.body_name, architecture.build_body(plan))),
      head(add_child("lm_head", make_linear(plan, architecture.hidden, architecture.vocabulary))),
      input_embedding(body->children.front().slot) {
  if (architecture.tied_head) dynamic_cast<Linear&>(*head).tie_to(dynamic_cast<Embedding&>(*input_embedding).weight);
}

Tensor CausalLm::logits(const Tensor& hidden, Pass& pass) const {
  const auto part = counted_as(hidden.runtime(), Part::logits);
  const Scoped owner(hidden.runtime().scope.owner, head->trace_name);
  Tensor result = (*head)(hidden, pass);
  return architecture.caps_logits ? softcap(std::move(result)) : result;
}

// A wrapper's first child is the module that does its work.
const Tensor& CausalLm::head_weight() const {
  const Module* holder = head.get();
  while (holder->parameters.empty()) holder = holder->children.front().slot.get();
  return holder->parameters.front().tensor;
}

void CausalLm::set_loss(Slot loss) { loss_ = &add_child("loss", std::move(loss)); }

Tensor CausalLm::forward(const Tensor& ids, Pass& pass) {
  const Tensor hidden = (*body)(ids, pass);
  return loss_ ? (**loss_)(hidden, pass) : logits(hidden, pass);
}

}  // namespace willfit
