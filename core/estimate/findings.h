// A finding is one rule in one file of findings/. A reader reports conflicts of its own.
// Each has a code, a place and a fix, and a page in finding_pages.cpp.
#pragma once

#include <vector>

#include "estimate/estimate.h"

namespace willfit {

// The most severe first.
std::vector<Finding> find_all(const Estimate& estimate);

void find_checkpointing_off(const Estimate& estimate, std::vector<Finding>& found);
void find_engine_share(const Estimate& estimate, std::vector<Finding>& found);
void find_evaluation_peak(const Estimate& estimate, std::vector<Finding>& found);
void find_flash_attention_unusable(const Estimate& estimate, std::vector<Finding>& found);
void find_float16_gradients(const Estimate& estimate, std::vector<Finding>& found);
void find_float32_weights(const Estimate& estimate, std::vector<Finding>& found);
void find_fragmentation(const Estimate& estimate, std::vector<Finding>& found);
void find_frozen_quantized_model(const Estimate& estimate, std::vector<Finding>& found);
void find_fused_expert_dropout(const Estimate& estimate, std::vector<Finding>& found);
void find_host_ram(const Estimate& estimate, std::vector<Finding>& found);
void find_ignored_setting(const Estimate& estimate, std::vector<Finding>& found);
void find_kbit_upcast(const Estimate& estimate, std::vector<Finding>& found);
void find_known_memory_fault(const Estimate& estimate, std::vector<Finding>& found);
void find_large_grpo_batch(const Estimate& estimate, std::vector<Finding>& found);
void find_large_images(const Estimate& estimate, std::vector<Finding>& found);
void find_large_rollout(const Estimate& estimate, std::vector<Finding>& found);
void find_loader_ram(const Estimate& estimate, std::vector<Finding>& found);
void find_mixed_half_precisions(const Estimate& estimate, std::vector<Finding>& found);
void find_paged_optimizer(const Estimate& estimate, std::vector<Finding>& found);
void find_quadratic_attention(const Estimate& estimate, std::vector<Finding>& found);
void find_recomputation_off(const Estimate& estimate, std::vector<Finding>& found);
void find_recipe_for_more_nodes(const Estimate& estimate, std::vector<Finding>& found);
void find_refused_setting(const Estimate& estimate, std::vector<Finding>& found);
void find_rows_past_positions(const Estimate& estimate, std::vector<Finding>& found);
void find_small_shm(const Estimate& estimate, std::vector<Finding>& found);
void find_unquantized_experts(const Estimate& estimate, std::vector<Finding>& found);
void find_unquantized_weights(const Estimate& estimate, std::vector<Finding>& found);
void find_unsharded_gradients(const Estimate& estimate, std::vector<Finding>& found);
void find_unsharded_optimizer(const Estimate& estimate, std::vector<Finding>& found);
void find_windows_limits(const Estimate& estimate, std::vector<Finding>& found);

}  // namespace willfit
