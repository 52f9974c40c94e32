#include "megatron/adapters.h"

#include <algorithm>

#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

class Adapted final : public Module {
 public:
  Adapted(Rank& rank, Linear::Plan plan, const Adapters& adapters) : drops_(adapters.dropout) {
    // A fused norm then returns its result, and so holds what a separate one does.
    if (std::exchange(plan.has_norm, false)) norm_ = add_child("layer_norm", make_norm(rank, plan.in)).get();
    base_ = add_child("base_layer", std::make_unique<Linear>(rank, plan)).get();
    const auto add = [&](const char* name, int64_t in, int64_t out, Linear::Split if_base_is) {
      const Linear::Plan factor{.in = in,
                                .out = out,
                                .split = plan.split == if_base_is ? plan.split : Linear::Split::none,
                                .is_adapter = true,
                                .experts = adapters.shared_by_experts ? 0 : plan.experts};
      return add_child(name, std::make_unique<Linear>(rank, factor)).get();
    };
    down_ = add("lora_A", plan.in, adapters.rank, Linear::Split::rows);
    up_ = add("lora_B", adapters.rank, plan.out, Linear::Split::columns);
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const Tensor x = norm_ ? (*norm_)(input, pass) : input;
    Tensor result = (*base_)(x, pass);
    if (!pass.adapters_on) return result;
    Tensor update = dropout(x, drops_ && pass.training);
    update = (*down_)(update, pass);
    update = (*up_)(update, pass);
    update = mul_scalar(update);
    return add(result, update);
  }

 private:
  bool drops_;
  Module* norm_ = nullptr;
  Module* base_;
  Module* down_;
  Module* up_;
};

}  // namespace

Slot make_linear(Rank& rank, std::string_view name, const Linear::Plan& plan) {
  const auto& adapters = rank.options.adapters;
  const auto is_named = [&](const std::string& target) { return name.ends_with(target); };
  if (adapters && (adapters->targets.empty() || std::ranges::any_of(adapters->targets, is_named))) {
    return std::make_unique<Adapted>(rank, plan, *adapters);
  }
  return std::make_unique<Linear>(rank, plan);
}

bool is_frozen(const Adapters& adapters, std::string_view path) {
  const auto is_in_path = [&](std::string_view name) { return path.find(name) != std::string_view::npos; };
  return !is_in_path(".lora_") && std::ranges::none_of(adapters.trained_whole, is_in_path);
}

}  // namespace willfit::megatron
