#include "megatron/bridge.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "megatron/chunk.h"
#include "models/causal_lm.h"

namespace willfit::megatron {
namespace {

// The first weight of each name in the language model, as "q_proj.weight".
class HubWeights {
 public:
  HubWeights(const Architecture& model, Runtime& runtime) {
    const ModelCode code{.experts = ModelCode::Experts::grouped};
    const Blueprint plan{model, code, DType::float32, runtime};
    CausalLm whole(plan);
    for (const Parameter* parameter : parameters_of(whole)) total += parameter->count;
    for_each_slot(*whole.body, [&](std::string_view path, Slot& slot) {
      const std::string module(path.substr(path.rfind('.') + 1));
      for (const Parameter& parameter : slot->parameters) {
        shapes_.emplace(module + "." + std::string(parameter.name), parameter.tensor.shape());
      }
    });
  }

  // Along an axis. 0 if there is no such weight.
  int64_t size(const std::string& name, int axis = 0) const {
    const auto found = shapes_.find(name);
    return found == shapes_.end() ? 0 : found->second[axis];
  }
  bool has(const std::string& name) const { return shapes_.contains(name); }

  int64_t total = 0;

 private:
  std::map<std::string, Shape> shapes_;
};

void match_attention(const HubWeights& weights, const Architecture& model, Options& options) {
  options.normalizes_heads = weights.has("q_norm.weight");
  options.gates_attention = weights.size("q_proj.weight") == 2 * model.heads * model.head_width;
  if (!weights.has("kv_a_layernorm.weight")) return;
  options.normalizes_heads = true;
  options.latent = {.query_rank = weights.size("q_a_proj.weight"),
                    .key_rank = weights.size("kv_a_layernorm.weight"),
                    .plain_width = model.head_width - model.rotary_width,
                    .value_width = weights.size("o_proj.weight", 1) / model.heads};
}

// False where the recurrent layers are of another kind, such as Mamba.
bool match_recurrence(const HubWeights& weights, const Architecture& model, Options& options) {
  const auto mixer = std::ranges::find(model.mixers, Mixer::Kind::recurrent, &Mixer::kind);
  if (mixer == model.mixers.end()) return true;
  if (!weights.has("linear_attn.A_log")) return false;
  const int64_t values = mixer->heads * mixer->width;
  const int64_t key_width = mixer->state / values;
  options.delta = {.key_heads = (weights.size("conv1d.weight") - values) / (2 * key_width),
                   .key_width = key_width,
                   .value_heads = mixer->heads,
                   .value_width = mixer->width,
                   .kernel = weights.size("conv1d.weight", -1)};
  return true;
}

}  // namespace

double match_layers(Architecture& model, Options& options) {
  Device device(largest_size);
  Context context(device, {}, nullptr);
  Runtime runtime(context);
  const HubWeights weights(model, runtime);
  if (!match_recurrence(weights, model, options)) return 1;
  match_attention(weights, model, options);
  const bool has_experts = model.experts.count > 0;
  options.gated =
      has_experts ? model.experts.has_gate : weights.has("gate_proj.weight") || weights.has("gate_up_proj.weight");
  options.rms_norm = weights.has("norm.weight") && !weights.has("norm.bias");
  options.normalizes_outputs =
      weights.has("input_layernorm.weight") &&
      (weights.has("post_mlp_layernorm.weight") || weights.has("post_feedforward_layernorm.weight"));
  options.routing.shared_intermediate = model.experts.shared;
  options.routing.gates_shared = weights.has("shared_expert_gate.weight");
  model.mlp_bias |= weights.has("experts.down_proj_bias");
  const auto difference = static_cast<double>(count_parameters(runtime, model, options) - weights.total);
  return std::abs(difference) / static_cast<double>(weights.total);
}

}  // namespace willfit::megatron
