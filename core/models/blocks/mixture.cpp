#include "models/blocks/mixture.h"

#include <utility>

#include "tensor/ops.h"

namespace willfit {
namespace {

// DeepSeek's router: `F.linear(x.float(), weight.float())`.
class WideRouter : public Linear {
 public:
  explicit WideRouter(const Blueprint& plan)
      : Linear(plan.runtime, plan.model.hidden, plan.model.experts.count,
               plan.code.routers_stay_in_float ? DType::float32 : plan.dtype, false, Form::bare) {}

 protected:
  Tensor forward(const Tensor& x, Pass& /*pass*/) override {
    const Tensor wide = to(x, DType::float32);
    return linear(wide, to(weight, DType::float32), {});
  }
};

Slot make_router(const Blueprint& plan, const Routing& routing) {
  if (routing.in_float) return std::make_unique<WideRouter>(plan);
  const bool is_bare = plan.code.experts != ModelCode::Experts::looped || routing.biased;
  return make_linear(plan, plan.model.hidden, plan.model.experts.count, routing.biased,
                     is_bare ? Linear::Form::bare : Linear::Form::standard);
}

// The scores of the chosen experts. Only the choice sees the correction bias and the groups.
Tensor chosen_with_correction(const Tensor& scores, int64_t chosen) {
  Tensor corrected = to(add_scalar(detach(scores)), DType::float32);
  corrected = clone(corrected);
  return gather(scores, topk(corrected, chosen).second);
}

class Mixture : public Module {
 public:
  Mixture(const Blueprint& plan, MixtureParts parts)
      : experts_(plan.model.experts),
        routing_(parts.router),
        is_looped_(plan.code.experts == ModelCode::Experts::looped),
        router_(add_child(routing_.name, make_router(plan, routing_))),
        routed_(add_child("experts", routed_experts(plan, parts.experts))) {
    if (experts_.come_before_router && (!is_looped_ || routing_.in_float)) children.reverse();
    if (routing_.has_table) {
      add_parameter(plan.runtime, "gate.tid2eid", {{plan.model.vocabulary, experts_.chosen}, DType::int64},
                    Parameter::Kind::buffer);
    }
    if (parts.shared) {
      shared_ = &add_child(parts.gates_shared ? "shared_expert" : "shared_experts", std::move(parts.shared));
    }
    if (parts.gates_shared) shared_gate_ = &add_child("shared_expert_gate", make_linear(plan, plan.model.hidden, 1));
    if (experts_.latent == 0) return;
    narrow_ = &add_child("fc1_latent_proj", make_linear(plan, plan.model.hidden, experts_.latent, plan.model.mlp_bias));
    widen_ = &add_child("fc2_latent_proj", make_linear(plan, experts_.latent, plan.model.hidden, plan.model.mlp_bias));
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const Tensor x = reshape(input, {input.size(0) * input.size(1), input.size(2)});
    Tensor shared = shared_gate_ && !is_looped_ ? (**shared_)(x, pass) : Tensor();
    const Tensor weights = route(x, pass);
    Tensor y = narrow_ ? (**narrow_)(x, pass) : x;
    y = call_experts(*routed_, y, weights, pass);
    if (widen_) y = (**widen_)(y, pass);
    y = reshape(y, input.shape());
    if (!shared_) return y;
    if (!shared) shared = (**shared_)(shared_gate_ ? x : input, pass);
    if (shared_gate_) shared = mul(sigmoid((**shared_gate_)(x, pass)), shared);
    return add(y, reshape(shared, input.shape()));
  }

 private:
  Tensor route(const Tensor& x, Pass& pass) const {
    const Tensor logits = (*router_)(x, pass);
    if (pass.router_logits) pass.router_logits->push_back(logits);
    if (routing_.scores == Routing::Scores::softmax_of_chosen) {
      return softmax(topk(logits, experts_.chosen).first, logits.dtype());
    }
    if (routing_.scores == Routing::Scores::root_of_softplus) {
      const Tensor scores = exp(silu(logits));  // they save, and are widened, as softplus and its root
      return normalize(chosen_with_correction(scores, experts_.chosen));
    }
    Tensor weights = routing_.scores == Routing::Scores::sigmoid
                         ? chosen_with_correction(sigmoid(logits), experts_.chosen)
                         : topk(softmax(logits, DType::float32), experts_.chosen).first;
    if (experts_.normalizes_weights) weights = to(normalize(weights), weights.dtype());
    if (routing_.in_float || (experts_.weighs_in_float && !is_looped_)) return weights;
    return to(weights, is_looped_ ? x.dtype() : logits.dtype());
  }

  const Architecture::Experts& experts_;
  Routing routing_;
  bool is_looped_;
  Slot& router_;
  Slot& routed_;
  Slot* shared_ = nullptr;
  Slot* shared_gate_ = nullptr;
  Slot* narrow_ = nullptr;
  Slot* widen_ = nullptr;
};

}  // namespace

Slot mixture_of_experts(const Blueprint& plan, MixtureParts parts) {
  return std::make_unique<Mixture>(plan, std::move(parts));
}

Slot mixture_with_gated_shared_expert(const Blueprint& plan) {
  return mixture_of_experts(plan, {.shared = gated_mlp(plan, plan.model.experts.shared), .gates_shared = true});
}

}  // namespace willfit
