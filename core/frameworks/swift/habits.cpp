#include <array>

#include "frameworks/swift/swift.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

// From the arguments, trainers and megatron/arguments of each minor release.
// clang-format off
constexpr auto swift_rules = std::to_array<VersionRule<SwiftHabits>>({
    {"ms-swift", {3, 5},  [](SwiftHabits& h) { h.keeps_labelled_logits = h.packing_needs_flash = h.has_vllm_modes = true; }},
    {"ms-swift", {3, 5},  [](SwiftHabits& h) { h.dpo = {.log_probs = LogProbs::by_row, .shifts_logits = false}; }},
    {"ms-swift", {3, 6},  [](SwiftHabits& h) { h.validation_share = 0; h.picks_checkpoint_kind = h.routes_in_float = true; }},
    {"ms-swift", {3, 7},  [](SwiftHabits& h) { h.attention_backend = "flash"; h.padding_free = true; }},
    {"ms-swift", {3, 8},  [](SwiftHabits& h) { h.checks_rlhf_options = true; }},
    {"ms-swift", {3, 9},  [](SwiftHabits& h) { h.has_ring = h.kto_is_its_own = h.keeps_experts_whole = true; }},
    {"ms-swift", {3, 10}, [](SwiftHabits& h) { h.groups_experts = true; }},
    {"ms-swift", {3, 12}, [](SwiftHabits& h) { h.needs_vllm_mode = h.checks_sharded_save = true; }},
    {"ms-swift", {4, 0},  [](SwiftHabits& h) { h.fuses_loss = true; h.fuses_rope = false; }},
    {"ms-swift", {4, 1},  [](SwiftHabits& h) { h.sorts_only_padded_rows = true; }},
    {"ms-swift", {4, 2},  [](SwiftHabits& h) { h.divides_in_place = true; }},
});
// clang-format on

}  // namespace

SwiftHabits swift_habits(const Stack& stack) {
  SwiftHabits habits;
  apply_rules<SwiftHabits>(swift_rules, stack, {}, habits);
  return habits;
}

constexpr std::string_view harmless_in_swift =
    // The data and its template.
    "add_non_thinking_prefix agent_template cached_dataset columns columns.* custom_dataset_info data_sharding dataset "
    "disable_auto_column_mapping disable_ignore_empty_think download_mode enable_thinking interleave_prob "
    "lazy_tokenize load_from_cache_file loss_scale model_author model_name new_special_tokens norm_bbox num_workers "
    "packing_num_proc packing_strategy padding_side preserve_thinking response_prefix shuffle_buffer_size "
    "stopping_strategy strict system template template_backend train_dataloader_shuffle truncation_strategy "
    "use_chat_template val_dataset_shuffle is_binary_loss_scale no_data_sharding reward_template teacher_tag_key "
    // The run, its schedule and its files.
    "acc_strategy add_version aligner_lr async_save calculate_per_token_loss check_model clip_grad "
    "create_checkpoint_symlink custom_register_path dist_ckpt_* early_stop_interval end_weight_decay eval_interval "
    "eval_iters external_plugins finetune ignore_args_error load load_* lorap_lr_ratio lr lr_* manual_gc* max_epochs "
    "max_shard_size mcore_* merge_lora min_lr model_type no_load_* no_save_rng problem_type ref_adapters "
    "resume_only_model rope_scaling safe_serialization save start_weight_decay swanlab_* tensorboard_* train_iters "
    "use_hf vit_lr adapter_load eval_metric init_strategy local_repo_path metric no_log_* ref_adapter_load ref_load "
    "ref_model_revision ref_model_type reward_model_revision reward_model_type teacher_model_revision "
    "teacher_model_type weight_decay_incr_style "
    // Its noise has the size of the embeddings, and is gone before the first layer runs.
    "neftune_noise_alpha "
    // Terms of the losses, and rewards.
    "advantage_estimator beta center_rewards_coefficient completion_length_limit_scope cosine_* cpo_alpha "
    "desirable_weight discopop_tau dynamic_sample f_divergence_type fipo_* gym_env kl_in_reward label_smoothing "
    "ld_alpha loss_weights max_resample_times off_policy_sequence_mask_delta overlong_filter real_tau repetition_* "
    "rollout_importance_sampling_* rpo_alpha simpo_gamma soft_* stop_words tau_* undesirable_weight use_gym_env "
    "teacher_kl_coef teacher_model_server vllm_disable_* mrl_dims vllm_reasoning_parser "
    // Megatron's.
    "align_* attention_softmax_in_fp32 fp8_amax_* fp8_recipe moe_aux_loss_coeff moe_permute_fusion "
    "moe_router_load_balancing_type moe_shared_expert_overlap moe_token_drop_policy moe_z_loss_coeff "
    "mtp_loss_scaling_factor overlap_p2p_comm overlap_param_gather use_cpu_initialization use_flash_attn "
    "apply_wd_to_qk_layernorm batch_p2p_comm data_parallel_random_init mtp_decoder_input_detach no_initialization "
    "perform_initialization sgd_momentum te_rng_tracker";

}  // namespace willfit
