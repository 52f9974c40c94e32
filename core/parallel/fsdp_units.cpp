#include "parallel/fsdp_units.h"

#include "models/blocks/decoder.h"

namespace willfit {
namespace {

bool is_layer(const Module& module) { return dynamic_cast<const DecoderLayer*>(&module) != nullptr; }

bool wraps_layer(const Module& module) {
  if (module.children.size() != 1 || !module.children.front().name.empty()) return false;
  const Module& inner = *module.children.front().slot;
  return is_layer(inner) || wraps_layer(inner);
}

class UnitFinder {
 public:
  UnitFinder(CausalLm& model, const Fsdp& options)
      : model_(model), options_(options), is_tied_(model.architecture.tied_head) {}

  // Gives the parameters below a module that no unit has taken.
  std::vector<Parameter*> visit(Module& module, bool leaves_to_parent) {
    std::vector<Parameter*> free;
    for (Parameter& parameter : module.parameters) {
      if (parameter.can_shard()) free.push_back(&parameter);
    }
    const bool takes_checkpoint = options_.wraps_checkpoints && wraps_layer(module);
    for (const Module::Child& child : module.children) {
      const std::vector<Parameter*> below = visit(*child.slot, takes_checkpoint);
      free.insert(free.end(), below.begin(), below.end());
    }
    if (free.empty() || leaves_to_parent || &module == &model_ || !is_unit(module, free, takes_checkpoint)) return free;
    units.push_back({.module = &module, .parameters = std::move(free)});
    return {};
  }

  std::vector<FsdpUnit> units;

 private:
  bool is_unit(const Module& module, const std::vector<Parameter*>& free, bool takes_checkpoint) const {
    const bool is_embedding = free.size() == 1 && free.front()->kind == Parameter::Kind::embedding;
    if (is_embedding && is_tied_) return false;
    if (options_.wraps_embeddings && &module == model_.input_embedding.get()) return true;
    if (options_.wraps_adapters && module.children.empty() && free.front()->tensor.requires_grad()) return true;
    if (options_.wrap == Fsdp::Wrap::layers) return takes_checkpoint || is_layer(module);
    int64_t count = 0;
    for (const Parameter* parameter : free) count += parameter->tensor.elements();
    const bool is_list = dynamic_cast<const ModuleList*>(&module) != nullptr;
    return options_.wrap == Fsdp::Wrap::by_size && !is_list && count >= options_.least_parameters;
  }

  const CausalLm& model_;
  const Fsdp& options_;
  bool is_tied_;
};

}  // namespace

std::vector<FsdpUnit> wrap_units(CausalLm& model, const Fsdp& options) {
  UnitFinder finder(model, options);
  std::vector<Parameter*> rest = finder.visit(model, false);
  Module* head = model.loss_reads_head ? model.loss()->get() : model.head.get();
  if (!options.reshards_last_layer && !finder.units.empty()) finder.units.back().stays_gathered = true;
  const bool is_tied = model.architecture.tied_head;
  if (options.wraps_embeddings && !is_tied) {
    FsdpUnit tail{.module = model.body->children.back().slot.get(), .last_module = head, .stays_gathered = true};
    if (options.wraps_head_alone) {
      // A loss that never calls the head gathers its weight by hand.
      tail.module = head;
      tail.stays_gathered = !options.reshards_head;
      tail.keeps_dtype = model.loss_reads_head;
      tail.parameters = parameters_of(*model.head);
      std::erase_if(tail.parameters, [&](Parameter* parameter) { return std::erase(rest, parameter) == 0; });
    } else {
      tail.parameters = std::exchange(rest, {});
    }
    finder.units.push_back(tail);
  }
  finder.units.push_back(
      {.module = &model,
       .last_module = (options.wraps_embeddings ? is_tied : options.loss_is_outside) ? head : nullptr,
       .parameters = rest,
       .is_root = true,
       .stays_gathered = !options.reshards_root});
  return finder.units;
}

}  // namespace willfit
