// From verl's trainer/config and its workers, at 0.3.0, 0.4.1, 0.5.0, 0.6.1, 0.7.1, 0.8.0, 0.9.0 and 0.9.1.
#include <array>

#include "frameworks/nemo/nemo.h"
#include "frameworks/verl/verl.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

constexpr auto verl_rules = std::to_array<VersionRule<VerlHabits>>({
    {"verl", {0, 4}, [](VerlHabits& habits) { habits.entropy_coefficient = 0; }},
    {"verl", {0, 5}, [](VerlHabits& habits) { habits.always_sleeps = false; }},
    {"verl",
     {0, 6},
     [](VerlHabits& habits) {
       habits.reference_is_float = habits.sets_expandable_segments = habits.drops_weights = true;
       habits.eager = false;
       habits.most_sequences = 1024;
       habits.parks = HandOver::Parks::before_wake;
     }},
    {"verl",
     {0, 7},
     [](VerlHabits& habits) { habits.removes_padding = habits.engine_is_server = habits.serves_reward_model = true; }},
    {"verl",
     {0, 7, 1},
     [](VerlHabits& habits) {
       habits.engine_is_process = true;
       habits.bucket_megabytes = 2048;
     }},
    {"verl",
     {0, 8},
     [](VerlHabits& habits) {
       habits.runs_engine_workers = true;
       habits.parks = HandOver::Parks::before_sending;
     }},
    {"verl",
     {0, 9},
     [](VerlHabits& habits) {
       habits.division = VerlHabits::Division::into_copy;
       habits.most_sequences = 256;
       habits.sends_parked_shards = habits.defers_reduction = habits.engine_follows_role = true;
     }},
    {"verl",
     {0, 9, 1},
     [](VerlHabits& habits) {
       habits.division = VerlHabits::Division::unless_one;
       habits.overshoots_budget = habits.defers_reduction = false;
     }},
});

constexpr std::string_view harmless_at_top =
    "algorithm.* checkpoint.* config_name config_path custom_reward_function.* defaults global_profiler.* hydra.* "
    "profiler.* ray_init.* ray_kwargs.* sandbox_fusion.* skip.* trainer.* transfer_queue.* "
    "actor_rollout_ref.nccl_timeout "
    "actor_rollout_ref.hybrid_engine actor_rollout_ref.profiler.* data.* reward.custom_reward_function.* "
    "reward.num_workers "
    "reward.reward_kwargs.* reward.reward_manager.* reward.sandbox_fusion.* reward_model.launch_reward_fn_async "
    "reward_model.num_workers reward_model.overlong_buffer.* reward_model.reward_kwargs.* reward_model.reward_manager "
    "reward_model.sandbox_fusion.* reward_model.use_reward_loop";
constexpr std::string_view harmless_in_optimizer =
    "betas clip_grad eps init_lr_ratio lr lr_* min_lr* num_cycles total_training_steps warmup_style weight_decay";
constexpr std::string_view harmless_in_role =
    "checkpoint.* clip_ratio* cliprange_value data_loader_seed grad_clip kl_loss_coef kl_loss_type loss_agg_mode "
    "loss_scale_factor policy_loss.* ppo_epochs profiler.* shuffle tau_* tis_imp_ratio_cap";
constexpr std::string_view harmless_in_model =
    "custom_chat_template external_lib input_tokenizer lora_alpha tokenizer_path trust_remote_code use_shm "
    "override_config.attention_dropout override_config.embd_pdrop override_config.resid_pdrop";
constexpr std::string_view harmless_in_rollout =
    "agent.* calculate_log_probs disable_log_stats do_sample ignore_eos load_format logprobs_mode mode "
    "multi_stage_wake_up "
    "multi_turn.* over_sample_rate profiler.* prometheus.* prompt_length response_length scheduling_policy seed "
    "skip_tokenizer_init trace.* val_kwargs.* engine_kwargs.vllm.disable_mm_preprocessor_cache "
    "engine_kwargs.vllm.mm_processor_cache_gb engine_kwargs.vllm.async_scheduling";

}  // namespace

VerlHabits verl_habits(const Stack& stack) {
  VerlHabits habits;
  apply_rules<VerlHabits>(verl_rules, stack, {}, habits);
  return habits;
}

void skip_harmless_in_verl(Settings& settings) {
  skip_below(settings, "", harmless_at_top);
  for (const std::string role : {"actor_rollout_ref.actor.", "actor_rollout_ref.ref.", "critic.", ""}) {
    skip_below(settings, role + "optim.", harmless_in_optimizer);
    skip_below(settings, role, harmless_in_role);
  }
  for (const char* model : {"actor_rollout_ref.model.", "critic.model.", "reward_model.model.", "model."}) {
    skip_below(settings, model, harmless_in_model);
  }
  for (const char* rollout : {"actor_rollout_ref.rollout.", "reward.reward_model.rollout.", "reward_model.rollout."}) {
    skip_below(settings, rollout, harmless_in_rollout);
  }
}

}  // namespace willfit
