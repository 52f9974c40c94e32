#include "estimate/findings.h"

#include <algorithm>
#include <array>

namespace willfit {
namespace {

// Within a severity, findings keep this order.
constexpr std::array rules{
    find_refused_setting,      find_float16_gradients,   find_frozen_quantized_model, find_flash_attention_unusable,
    find_fused_expert_dropout, find_ignored_setting,     find_unquantized_experts,    find_kbit_upcast,
    find_float32_weights,      find_checkpointing_off,   find_quadratic_attention,    find_evaluation_peak,
    find_fragmentation,        find_rows_past_positions, find_paged_optimizer,
};

}  // namespace

std::vector<Finding> find_all(const Estimate& estimate) {
  std::vector<Finding> found;
  for (const auto rule : rules) rule(estimate, found);
  std::ranges::stable_sort(found, {}, &Finding::severity);
  return found;
}

}  // namespace willfit
