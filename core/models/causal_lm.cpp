#include "models/causal_lm.h"

#include <algorithm>
#include <utility>

#include "models/blocks/linear.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

Slot make_head(const Blueprint& plan) {
  const Architecture& model = plan.model;
  const int64_t width = model.embedding_width > 0 ? model.embedding_width : model.hidden;
  if (model.scores > 0) return make_linear(plan, width, model.scores);
  return make_linear(plan, width, model.vocabulary, model.head_bias);
}

}  // namespace

CausalLm::CausalLm(const Blueprint& plan)
    : architecture(plan.model),
      code(plan.code),
      body(add_body(plan)),
      head(add_child(architecture.scores > 0 ? "score" : code.head_name, make_head(plan))),
      input_embedding(body->children.front().slot) {
  if (architecture.tied_head && architecture.scores == 0) {
    dynamic_cast<Linear&>(*head).tie_to(dynamic_cast<Embedding&>(*input_embedding).weight);
  }
}

Slot& CausalLm::add_body(const Blueprint& plan) {
  const auto& vision = architecture.vision;
  if (!vision) return add_child(architecture.body_name, architecture.build_body(plan));
  for (const auto& part : vision->parts) add_child(part.name, part.build(plan));
  Slot& language_model = add_child(architecture.body_name, architecture.build_body(plan));
  for (const auto& part : vision->idle_parts) add_child(part.name, part.build(plan));
  return language_model;
}

Tensor CausalLm::logits(const Tensor& hidden, Pass& pass) const {
  const auto part = counted_as(hidden.runtime(), Part::logits);
  const Scoped owner(hidden.runtime().scope.owner, head->trace_name);
  Tensor result = (*head)(hidden, pass);
  if (architecture.scores > 0) return result;
  if (architecture.scales_logits) result = mul_scalar(result);
  return architecture.caps_logits ? softcap(std::move(result)) : result;
}

Tensor CausalLm::image_features(Pass& pass) const {
  Tensor features = pass.batch.pixels;
  for (auto child = children.begin(); &child->slot != &body; ++child) {
    features = (*child->slot)(features, pass);
  }
  if (pass.tower_outputs) pass.tower_outputs->push_back(features);
  return features;
}

// A wrapper's first child is the module that does its work.
const Tensor& CausalLm::head_weight() const {
  const Module* holder = head.get();
  while (holder->parameters.empty()) holder = holder->children.front().slot.get();
  return holder->parameters.front().tensor;
}

void CausalLm::set_loss(Slot loss) { loss_ = &add_child("loss", std::move(loss)); }

Tensor CausalLm::forward(const Tensor& ids, Pass& pass) {
  if (pass.batch.pixels) pass.sees_images = this;
  const Tensor hidden = (*body)(ids, pass);
  if (loss_ && !pass.skips_loss) return (**loss_)(hidden, pass);
  const bool trims = code.trims_logits && pass.logits_to_keep > 0 && pass.logits_to_keep < hidden.size(1);
  return logits(trims ? slice(hidden, 1, pass.logits_to_keep) : hidden, pass);
}

void for_each_module(const Architecture& architecture, const ModelCode& code,
                     const std::function<void(std::string_view path, Slot& slot)>& visit) {
  Device device(largest_size);
  Context context(device, {}, nullptr);
  Runtime runtime(context);
  const Blueprint plan{architecture, code, DType::float32, runtime};
  CausalLm model(plan);
  for_each_slot(model, visit);
}

int64_t count_parameters(const Architecture& architecture) {
  int64_t count = 0;
  for_each_module(architecture, {}, [&](std::string_view /*path*/, Slot& slot) {
    for (const Parameter& parameter : slot->parameters) count += parameter.can_shard() ? parameter.count : 0;
  });
  return count;
}

std::vector<std::string> module_paths(const Architecture& architecture, const ModelCode& code) {
  std::vector<std::string> paths;
  for_each_module(architecture, code, [&](std::string_view path, Slot& slot) {
    if (!slot->parameters.empty()) paths.emplace_back(path);
  });
  std::ranges::sort(paths);
  return paths;
}

}  // namespace willfit
