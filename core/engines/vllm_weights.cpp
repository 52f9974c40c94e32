#include "engines/vllm_weights.h"

#include <algorithm>
#include <functional>

#include "engines/vllm_cache.h"
#include "models/blocks/vision.h"
#include "models/causal_lm.h"

namespace willfit {
namespace {

constexpr int64_t weights_for_a_scale = 64;  // bitsandbytes' block

using Visit = std::function<void(std::string_view path, const Parameter& parameter, bool is_input_embedding)>;

void for_each_parameter(const Architecture& model, const Visit& visit) {
  Device device(largest_size);
  Context context(device, {}, nullptr);
  Runtime runtime(context);
  const ModelCode code{.experts = ModelCode::Experts::grouped};
  const Blueprint plan{model, code, DType::float32, runtime};
  CausalLm whole(plan);
  for_each_slot(whole, [&](std::string_view path, Slot& slot) {
    for (const Parameter& parameter : slot->parameters) {
      if (parameter.can_shard()) visit(path, parameter, slot == whole.input_embedding);
    }
  });
}

int64_t shards_of(std::string_view path, const Parameter& parameter, const Vllm& options, const Architecture& model) {
  const bool is_replicated = parameter.kind == Parameter::Kind::vector || path.ends_with(".gate") ||
                             path.ends_with(".wpe") || (is_vision(path) && path.find("layers") == std::string::npos);
  if (is_replicated) return 1;
  const bool is_key_or_value = !is_vision(path) && (path.ends_with("k_proj") || path.ends_with("v_proj"));
  return is_key_or_value ? std::min(options.tensor_parallel, model.key_heads) : options.tensor_parallel;
}

}  // namespace

std::vector<EngineWeight> list_engine_weights(const Vllm& options, const Architecture& model) {
  Architecture stage = model;
  stage.layers = layers_on_rank(options, model);
  std::vector<EngineWeight> weights;
  for_each_parameter(stage, [&](std::string_view path, const Parameter& parameter, bool is_input_embedding) {
    if (is_input_embedding && options.pipeline_parallel > 1 && !model.tied_head) return;
    const std::string name = std::string(path).append(parameter.name.empty() ? "" : ".").append(parameter.name);
    const Shape& whole = parameter.tensor.shape();
    const int axis = whole.rank() == 3 ? 1 : 0;
    const Shape shape = whole.with(axis, ceil_div(whole[axis], shards_of(path, parameter, options, model)));
    const bool is_matrix = parameter.kind == Parameter::Kind::matrix;
    const bool in_layer = is_matrix && path != "lm_head" && !is_vision(path);
    if (options.bitsandbytes_4bit && in_layer && !path.ends_with(".gate")) {
      const int64_t count = shape.elements();
      const DType scales = options.habits.unpacks_scales ? DType::float32 : DType::uint8;
      weights.push_back({name, {{ceil_div(count, 2), 1}, DType::uint8}});
      weights.push_back({name + ".absmax", {{ceil_div(count, weights_for_a_scale)}, scales}});
    } else {
      weights.push_back({.name = name, .layout = {shape, options.dtype}, .is_in_layer = in_layer});
    }
    if (options.lora_rank > 0 && shape.rank() == 2 && !is_vision(path)) {
      const Layout slots{{options.lora_slots, options.lora_rank, shape[0] + shape[1]}, options.dtype};
      weights.push_back({.name = std::string(path) + ".lora_stacked", .layout = slots, .is_the_models = false});
    }
  });
  if (model.rotary_width > 0) {
    const Layout table{{std::max(model.positions, options.rotary_rows), model.rotary_width}, options.dtype};
    weights.push_back({.name = "rotary_emb.cos_sin_cache", .layout = table, .is_the_models = false});
  }
  return weights;
}

}  // namespace willfit
