#include <algorithm>

#include "base/text.h"
#include "frameworks/slips.h"
#include "frameworks/trl/grpo.h"

namespace willfit {
namespace {

// Settings of Trainer, TRL and the example scripts that leave the card's memory as it is.
constexpr std::string_view harmless_names =
    "assistant_only_loss average_tokens_across_devices batch_eval_metrics cache_dir chars_per_token chat_template_path "
    "completion_only_loss config data_dir data_path data_seed datasets debug disable_tqdm do_predict "
    "enable_jit_checkpoint eos_token eval_accumulation_steps eval_delay eval_do_concat_batches eval_packing eval_steps "
    "eval_use_gather_object greater_is_better group_by_length ignore_bias_buffers ignore_data_skip "
    "include_num_input_tokens_seen include_tokens_per_second keep_linebreaks label_names learning_rate "
    "length_column_name load_best_model_at_end local_rank lora_alpha lora_task_type low_cpu_mem_usage max_eval_samples "
    "max_steps max_train_samples metric_for_best_model model_revision num_of_sequences num_train_epochs output_dir "
    "overwrite_cache overwrite_output_dir pad_token prediction_loss_only preprocessing_num_workers project "
    "remove_unused_columns report_to restore_callback_states_from_checkpoint run_name seed shuffle_dataset "
    "skip_memory_metrics start_method streaming tf32 token tokenizer_name train_file train_sampling_strategy "
    "truncation_mode "
    "trust_remote_code use_fast_tokenizer use_rslora validation_file validation_split_percentage weight_decay";
constexpr std::string_view harmless_prefixes =
    "adam_* dataloader_* dataset_* ddp_* env.* hub_* log_* logging_* lr_scheduler_* push_to_hub* save_* trackio_* "
    "wandb_* warmup_*";

// The same of the launchers, DeepSpeed and FSDP.
constexpr std::string_view harmless_in_launching =
    "launcher.* accelerate.compute_environment accelerate.debug accelerate.deepspeed_config.* accelerate.downcast_bf16 "
    "accelerate.enable_cpu_affinity accelerate.gpu_ids accelerate.machine_rank accelerate.main_* accelerate.multi_gpu "
    "accelerate.num_* "
    "accelerate.quiet accelerate.rdzv_* accelerate.same_network accelerate.tpu_* accelerate.fsdp_config.* "
    "main_process_* "
    "deepspeed.activation_checkpointing.* deepspeed.bf16.* deepspeed.comms_logger.* deepspeed.csv_monitor.* "
    "deepspeed.dump_state "
    "deepspeed.flops_profiler.* deepspeed.fp16.* deepspeed.memory_breakdown deepspeed.optimizer.* "
    "deepspeed.prescale_gradients deepspeed.scheduler.* "
    "deepspeed.steps_per_print deepspeed.tensorboard.* deepspeed.wall_clock_breakdown deepspeed.wandb.* "
    "deepspeed.zero_allow_untested_optimizer deepspeed.zero_optimization.allgather_* "
    "deepspeed.zero_optimization.reduce_scatter deepspeed.zero_optimization.round_robin_gradients "
    "fsdp_config.limit_all_gathers fsdp_config.sync_module_states fsdp_config.use_orig_params "
    "fsdp_config.fsdp_limit_all_gathers fsdp_config.fsdp_sync_module_states fsdp_config.fsdp_use_orig_params";

bool is_among(const std::vector<std::string>& patterns, const std::string& key) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    return pattern.ends_with('*') ? key.starts_with(pattern.substr(0, pattern.size() - 1)) : key == pattern;
  });
}

}  // namespace

void list_leftovers(Reader& reader, std::string_view harmless) {
  const auto patterns = split(text("{} {} {} {}", harmless_names, harmless_prefixes, harmless_in_launching, harmless) +
                                  text(" {}", reader.job.grpo ? harmless_in_grpo : ""),
                              " ");
  const std::vector<std::string> own_names = memory_settings(reader);
  std::vector<Settings::Setting> leftovers;
  for (const Settings::Setting& setting : reader.settings.unused()) {
    std::string plain = setting.name;
    std::ranges::replace(plain, '-', '_');
    if (is_among(patterns, plain)) continue;
    leftovers.push_back(setting);
    const bool is_own = std::ranges::count(own_names, setting.name) > 0;
    const std::string hint = is_own ? "" : did_you_mean(setting.name, own_names);
    if (hint.empty() && !reader.settings.is_on(setting.name)) continue;
    reader.out.unmodelled.push_back(text("{} ({}){}{}", setting.name, setting.where, hint.empty() ? "" : ".", hint));
  }
  report_slips(reader, leftovers);
}

}  // namespace willfit
