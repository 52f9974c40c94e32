#include "estimate/findings.h"

#include <algorithm>
#include <array>

namespace willfit {
namespace {

void find_conflicts(const Estimate& estimate, std::vector<Finding>& found) {
  found.insert(found.end(), estimate.reading.findings.begin(), estimate.reading.findings.end());
}

// Within a severity, findings keep this order: what keeps the job from fitting comes before the rest.
constexpr std::array rules{
    find_refused_setting,
    find_float16_gradients,
    find_frozen_quantized_model,
    find_flash_attention_unusable,
    find_fused_expert_dropout,
    find_unquantized_experts,
    find_kbit_upcast,
    find_float32_weights,
    find_engine_share,
    find_large_images,
    find_checkpointing_off,
    find_large_rollout,
    find_large_grpo_batch,
    find_unquantized_weights,
    find_unsharded_gradients,
    find_quadratic_attention,
    find_evaluation_peak,
    find_fragmentation,
    find_loader_ram,
    find_host_ram,
    find_small_shm,
    find_known_memory_fault,
    find_mixed_half_precisions,
    find_conflicts,
    find_ignored_setting,
    find_rows_past_positions,
    find_paged_optimizer,
};

constexpr std::array megatron_rules{find_refused_setting,
                                    find_recipe_for_more_nodes,
                                    find_unsharded_optimizer,
                                    find_recomputation_off,
                                    find_fragmentation,
                                    find_loader_ram,
                                    find_host_ram,
                                    find_small_shm,
                                    find_conflicts,
                                    find_ignored_setting};

constexpr std::array server_rules{find_refused_setting, find_loader_ram, find_host_ram,
                                  find_small_shm,       find_conflicts,  find_ignored_setting};

}  // namespace

std::vector<Finding> find_all(const Estimate& estimate) {
  std::vector<Finding> found;
  using Rules = std::span<const decltype(rules)::value_type>;
  const Rules of_job = estimate.reading.job.megatron ? Rules(megatron_rules) : Rules(rules);
  for (const auto rule : estimate.reading.server ? Rules(server_rules) : of_job) rule(estimate, found);
  find_windows_limits(estimate, found);
  std::ranges::stable_sort(found, {}, &Finding::severity);
  return found;
}

}  // namespace willfit
