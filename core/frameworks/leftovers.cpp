#include <algorithm>

#include "base/text.h"
#include "frameworks/trainer.h"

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
    "skip_memory_metrics streaming tf32 token tokenizer_name train_file train_sampling_strategy truncation_mode "
    "trust_remote_code use_fast_tokenizer use_rslora validation_file validation_split_percentage weight_decay";
constexpr std::string_view harmless_prefixes =
    "adam_ dataloader_ dataset_ ddp_ env. hub_ log_ logging_ lr_scheduler_ push_to_hub save_ trackio_ wandb_ warmup_";

// For a misspelt name.
constexpr std::string_view memory_settings =
    "attn_implementation block_size gradient_accumulation_steps gradient_checkpointing load_in_4bit load_in_8bit "
    "lora_modules_to_save lora_target_modules max_length per_device_eval_batch_size per_device_train_batch_size";

bool is_harmless(const std::string& key) {
  return has_word(harmless_names, key) ||
         std::ranges::any_of(split(harmless_prefixes, " "),
                             [&](const std::string& prefix) { return key.starts_with(prefix); });
}

}  // namespace

void list_leftovers(Reader& reader) {
  for (const Settings::Setting& setting : reader.settings.unused()) {
    if (is_harmless(setting.name)) continue;
    const std::string hint = did_you_mean(setting.name, split(memory_settings, " "));
    if (hint.empty() && !reader.settings.is_on(setting.name)) continue;
    reader.out.unmodelled.push_back(text("{} ({}){}{}", setting.name, setting.where, hint.empty() ? "" : ".", hint));
  }
}

}  // namespace willfit
