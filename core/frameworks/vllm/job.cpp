#include "frameworks/vllm/job.h"

#include <algorithm>

#include "engines/vllm_cache.h"
#include "frameworks/deployments.h"

namespace willfit {

Vllm VllmJob::engine(const Reading& reading) const {
  const Architecture& model = reading.job.architecture;
  Vllm options = vllm_defaults(reading.stack, card, model, asked);
  const int64_t factor = doubles_batches ? 2 : 1;
  options.dtype = dtype.value_or(options.dtype);
  options.utilization = utilization.value_or(options.utilization);
  options.max_sequences = sequences.value_or(options.max_sequences * factor);
  // No step can have more tokens than its sequences hold.
  options.max_batched_tokens = batched_tokens.value_or(
      std::min(options.max_batched_tokens * factor, options.max_sequences * options.max_model_len));
  options.block_tokens = block_tokens.value_or(options.block_tokens);
  options.tensor_parallel = tensor_parallel;
  options.pipeline_parallel = pipeline_parallel;
  options.expert_replicas = expert_replicas;
  options.keeps_experts_whole = expert_parallel && model.experts.count > 0;
  options.draft = draft;
  if (state_dtype) options.state_dtype = state_dtype;
  options.rotary_rows = rotary_rows;
  options.lora_slots = lora_slots;
  options.sleep_mode = sleep_mode;
  options.offloaded_bytes = offloaded_bytes;

  Vllm::Habits& habits = options.habits;
  if (habits.runner == Vllm::Runner::v0) options.swap_bytes = swap_bytes.value_or(options.swap_bytes);
  habits.groups_window_layers = habits.groups_window_layers && groups_window_layers.value_or(true);
  habits.graphs.piecewise = piecewise_graphs.value_or(habits.graphs.piecewise);
  habits.graphs.whole = whole_graphs.value_or(habits.graphs.whole);
  habits.graphs.listed = listed_graphs;
  if (largest_graph) {
    habits.graphs.largest = *largest_graph;
    habits.graphs.follow_sequences = false;
  }
  if (blocks) options.pool_bytes = checked_product(*blocks, VllmCache(options, model).block_bytes());
  return options;
}

// Where the engine looks at the card before NCCL does, it counts NCCL among its own collectives.
Gpu VllmJob::card_with_nccl(const Stack& stack) const {
  Gpu gpu = card;
  if (tensor_parallel * expert_replicas > 1 ? vllm_looks_after_nccl(stack) : pipeline_parallel > 1) {
    gpu.context = {gpu.context.low + gpu.nccl.low, gpu.context.usual + gpu.nccl.usual,
                   gpu.context.high + gpu.nccl.high};
  }
  return gpu;
}

std::string VllmJob::spell(const Named& setting, const std::string& value) const {
  const std::string spelt = spell_setting(setting, value, is_command_line);
  return is_command_line && setting.name.size() <= 2 ? spelt.substr(1) : spelt;  // -tp
}

}  // namespace willfit
