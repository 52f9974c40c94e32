#include "parallel/strategy.h"

#include "parallel/device_map.h"
#include "parallel/fsdp.h"
#include "parallel/replicated.h"
#include "parallel/zero.h"

namespace willfit {

int64_t Strategy::model_bytes(bool only_trained) const {
  int64_t bytes = 0;
  for (const Parameter* parameter : parameters_of(model)) {
    if (!only_trained || parameter->tensor.requires_grad()) bytes += parameter->tensor.layout().bytes();
  }
  return bytes;
}

ModuleHooks& hooks_of(Module& module) {
  if (!module.hooks) module.hooks = std::make_unique<ModuleHooks>();
  return *module.hooks;
}

std::unique_ptr<Strategy> make_strategy(const Parallelism& parallelism, CausalLm& model, Process& process) {
  if (const auto* zero = parallelism.as<Zero>()) {
    constexpr std::array stages{zero0, zero1_or_2, zero1_or_2, zero3};
    return stages[zero->stage](*zero, model, process);
  }
  if (const auto* fsdp = parallelism.as<Fsdp>()) {
    const int64_t usual = fsdp->within_node ? parallelism.ranks_on_node : parallelism.ranks;
    const int64_t group = fsdp->group > 0 ? fsdp->group : usual;
    return (fsdp->version == 1 ? fsdp1 : fsdp2)(*fsdp, fsdp->shards ? group : 1, model, process);
  }
  if (const auto* map = parallelism.as<DeviceMap>()) return spread_over_cards(*map, model, process);
  return std::make_unique<Replicated>(*parallelism.as<Replicas>(), model, process);
}

}  // namespace willfit
