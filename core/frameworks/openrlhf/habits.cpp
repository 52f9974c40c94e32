// From the argument parsers in OpenRLHF's cli folder, from 0.7.0 to 0.11.2.
#include <algorithm>
#include <array>

#include "frameworks/openrlhf/openrlhf.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

constexpr auto openrlhf_rules = std::to_array<VersionRule<OpenrlhfHabits>>({
    {"openrlhf", {0, 8, 10}, [](OpenrlhfHabits& habits) { habits.flash_by_default = true; }},
    {"openrlhf", {0, 9, 2}, [](OpenrlhfHabits& habits) { habits.half_by_default = true; }},
    {"openrlhf", {0, 9, 9}, [](OpenrlhfHabits& habits) { habits.caps_whole_row = true; }},
    {"openrlhf", {0, 10}, [](OpenrlhfHabits& habits) { habits.training_rows = habits.scoring_rows = 1; }},
    {"openrlhf", {0, 10, 2}, [](OpenrlhfHabits& habits) { habits.has_dotted_flags = true; }},
});

// DOTTED=FLAT, or DOTTED alone where the flat name is its last part.
constexpr std::string_view flat_names =
    "actor.entropy_coef=entropy_loss_coef actor.num_gpus_per_node=actor_num_gpus_per_node "
    "actor.num_nodes=actor_num_nodes "
    "algo.advantage.estimator=advantage_estimator algo.kl.init_coef=init_kl_coef "
    "critic.model_name_or_path=critic_pretrain "
    "critic.num_gpus_per_node=critic_num_gpus_per_node critic.num_nodes=critic_num_nodes data.max_len ds.adam_offload "
    "ds.attn_implementation ds.enable_sleep=deepspeed_enable_sleep ds.load_in_4bit ds.lora.dropout=lora_dropout "
    "ds.lora.rank=lora_rank ds.lora.target_modules ds.overlap_comm ds.packing_samples ds.param_dtype ds.ring_attn_size "
    "ds.tensor_parallel_size=ds_tensor_parallel_size ds.use_liger_kernel ds.zero_stage ds.zpg "
    "ref.model_name_or_path=ref_pretrain ref.num_gpus_per_node=ref_num_gpus_per_node ref.num_nodes=ref_num_nodes "
    "reward.model_name_or_path=reward_pretrain reward.num_gpus_per_node=reward_num_gpus_per_node "
    "reward.num_nodes=reward_num_nodes reward.offload=ref_reward_offload reward.remote_url=remote_rm_url "
    "rollout.batch_size=rollout_batch_size rollout.max_new_tokens "
    "rollout.max_tokens_per_gpu=rollout_max_tokens_per_gpu "
    "rollout.micro_batch_size=micro_rollout_batch_size rollout.n_samples_per_prompt rollout.temperature rollout.top_p "
    "train.agent_func_path train.async_enable=async_train train.batch_size=train_batch_size train.colocate_actor_ref "
    "train.colocate_all=colocate_all_models train.colocate_critic_reward train.dynamic_batch_enable=use_dynamic_batch "
    "train.max_tokens_per_gpu=train_max_tokens_per_gpu train.micro_batch_size=micro_train_batch_size "
    "vllm.enable_prefix_caching vllm.enable_sleep=vllm_enable_sleep vllm.enforce_eager "
    "vllm.gpu_memory_utilization=vllm_gpu_memory_utilization vllm.num_engines=vllm_num_engines "
    "vllm.tensor_parallel_size=vllm_tensor_parallel_size ds.ring_attn_head_stride=ring_head_stride";

}  // namespace

OpenrlhfHabits openrlhf_habits(const Stack& stack) {
  OpenrlhfHabits habits;
  apply_rules<OpenrlhfHabits>(openrlhf_rules, stack, {}, habits);
  return habits;
}

void translate_flat_flags(Reader& reader, bool is_ppo) {
  Settings& settings = reader.settings;
  const std::string role = is_ppo ? "actor" : "model";
  const Stack::Package& package = reader.out.stack["openrlhf"];
  const bool has_dotted = openrlhf_habits(reader.out.stack).has_dotted_flags;
  const Named model = settings.named(text("{}.model_name_or_path pretrain", role));
  const bool is_flat = model.where.empty() ? !has_dotted : model.name == "pretrain";
  if (is_flat == has_dotted && package.assumed()) {
    reader.assume("These flags are those of another release of OpenRLHF: 0.10.2 renamed them. Name yours with --with.");
  } else if (is_flat == has_dotted) {
    reader.refuse(
        model,
        text("OpenRLHF {} does not know this flag, since 0.10.2 renamed nearly all of them.", package.version.str()),
        "Use the names of your release.");
  }
  if (!is_flat) return;
  const std::string of_role = text(
      " {0}.model_name_or_path=pretrain {0}.gradient_checkpointing_enable=gradient_checkpointing "
      "{0}.gradient_checkpointing_reentrant=gradient_checkpointing_use_reentrant ref.offload={1}",
      role, is_ppo ? "ref_reward_offload" : "ref_offload");
  for (const std::string& pair : split(std::string(flat_names) + of_role, " ")) {
    const size_t equals = pair.find('=');
    settings.translate(pair.substr(0, equals),
                       pair.substr((equals == std::string::npos ? pair.rfind('.') : equals) + 1));
  }
}

}  // namespace willfit
