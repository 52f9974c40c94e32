// Axolotl's YAML. Its settings are translated into Trainer's and TRL's, and their readers do the rest.
#include "frameworks/axolotl/axolotl.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/loaders.h"
#include "frameworks/sequence_split.h"
#include "frameworks/trl/trl.h"

namespace willfit {
namespace {

constexpr std::array setting_spans{
    SettingSpan{"embeddings_skip_upcast", "axolotl", {0, 9, 1}, today},
    SettingSpan{"activation_offloading", "axolotl", {0, 12}, today, "gradient_checkpointing: offload"},
    SettingSpan{"lora_target_parameters", "axolotl", {0, 12}, today},
    SettingSpan{"quantize_moe_experts", "axolotl", {0, 15}, today},
};

constexpr auto translations = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"per_device_train_batch_size", "micro_batch_size"},
    {"per_device_eval_batch_size", "eval_batch_size"},
    {"optim", "optimizer"},
    {"max_length", "sequence_len"},
    {"force_use_ref_model", "rl_adapter_ref_model"},
    {"loss_type", "dpo_loss_type"},
    {"use_liger_loss", "dpo_use_liger_kernel"},
});

constexpr std::string_view harmless =
    "auto_resume_from_checkpoints base_model_config bnb_config_kwargs.* center_rewards_coefficient chat_template* "
    "cls_model_config comet_* cosine_* cpo_alpha curriculum_sampling ddp default_system_message dpo_beta "
    "dpo_label_smoothing "
    "eaft_alpha eaft_k lisa_layers_attribute lisa_step_interval qat.fake_quant_after_n_steps qat.group_size "
    "early_stopping_patience embedding_lr* eot_tokens eta_min eval_max_new_tokens eval_sample_packing eval_table_size "
    "evals_per_epoch excess_length_strategy flash_attn_cross_entropy "
    "flash_attn_rms_norm flex_attn_compile_kwargs.* gc_steps gradio_* hf_* "
    "is_* jagged_restart_* kto_* lora_fan_in_fan_out loraplus_* loss_watchdog_* lr_* max_prompt_len "
    "min_sample_len "
    "mlflow_* model_type num_epochs num_labels orpo_alpha otel_* peft_use_rslora pretrain_multipack_* processor_type "
    "ray_* "
    "reinit_weights resize_token_embeddings_to_32x resources_per_worker.* revision_of_model rl_beta sample_packing_* "
    "saves_per_epoch "
    "shuffle* simpo_gamma skip_prepare_dataset special_tokens.* streaming_multipack_buffer_size strict swanlab_* "
    "tokenizer_* tokens train_on_inputs "
    "use_comet "
    "use_mlflow use_otel_metrics use_ray use_swanlab use_tensorboard use_wandb";

constexpr std::string_view own_optimizers =
    "adamc adopt_adamw came_pytorch dion flash_adam flash_adamw flash_lion "
    "flash_sgd flash_sgdw muon_8bit optimi_adamw polora q_galore_adamw8bit scao sinkgd";

std::optional<PreferenceMethod> read_method(Settings& settings) {
  if (settings.flag("reward_model").value_or(false)) return PreferenceMethod::reward;
  const auto name = settings.word("rl");
  if (!name) return std::nullopt;
  if (has_word("grpo gdpo ebft", *name))
    throw NotModelled(text("rl: {} is not modelled yet", *name), settings.named("rl").where);
  settings.choice("rl", "dpo ipo kto orpo simpo");
  if (name == "kto") return PreferenceMethod::kto;
  return has_word("dpo ipo", *name) ? PreferenceMethod::dpo : PreferenceMethod::orpo;
}

// Muon and torchao's are Axolotl's own, so Trainer is given its default.
std::optional<OptimizerOptions> take_own_optimizer(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string name = settings.word("optimizer").value_or("");
  const Named setting = settings.named("optimizer");
  if (has_word(own_optimizers, name))
    throw NotModelled(text("the optimizer {} is not modelled yet", name), setting.where);
  if (!has_word("muon ao_adamw_4bit ao_adamw_8bit ao_adamw_fp8", name)) return std::nullopt;
  settings.rewrite("optimizer", "adamw_torch_fused");
  if (name == "ao_adamw_4bit") return OptimizerOptions{.kind = OptimizerKind::torchao_4bit, .block = 128};
  if (name != "muon") return OptimizerOptions{.kind = OptimizerKind::torchao_8bit};
  const bool has_fsdp = settings.is_on("fsdp") || settings.is_on("fsdp_config");
  const bool is_first_fsdp =
      has_fsdp && settings.spelling(settings.named("fsdp_version fsdp_config.fsdp_version").name) != "2";
  if (settings.is_on("deepspeed") || is_first_fsdp) {
    reader.refuse(setting, "Axolotl refuses Muon under DeepSpeed and FSDP1.", "Use DDP, or fsdp_version: 2.");
  } else if (has_fsdp) {
    reader.out.unmodelled.emplace_back("the whole matrices that Muon gathers under FSDP2");
  }
  return OptimizerOptions{.kind = OptimizerKind::muon, .muon_takes_experts = true};
}

// Leaves `gradient_checkpointing` true or false.
void read_offloading(Reader& reader, const AxolotlHabits& habits) {
  Settings& settings = reader.settings;
  const std::string checkpointing = settings.spelling("gradient_checkpointing");
  const bool by_old_name = has_word("offload offload_disk unsloth", checkpointing);
  if (by_old_name) settings.rewrite("gradient_checkpointing", true);
  const std::string kind = settings.spelling("activation_offloading");
  if (!by_old_name && !settings.is_on("activation_offloading")) return;
  if (kind == "disk" || checkpointing == "offload_disk") {
    throw NotModelled("offloading activations to disk is not modelled yet",
                      settings.named("activation_offloading gradient_checkpointing").where);
  }
  if (!settings.is_on("gradient_checkpointing")) {
    reader.refuse(settings.named("activation_offloading"), "activation_offloading needs gradient_checkpointing.",
                  "Turn that on.");
  }
  const bool everything = habits.offloads_saved_tensors && !has_word("legacy hidden_states", kind);
  reader.job.offloads = everything ? Job::Offloads::saved_tensors : Job::Offloads::checkpoints;
}

// To offload, Axolotl turns Trainer's checkpointing off and wraps the layers itself. An adapter's loader turns
// transformers' own on again, inside those wrappers. Later releases offload an adapter's activations instead.
void settle_offloaded_checkpoints(Job& job, const AxolotlHabits& habits) {
  if (job.offloads != Job::Offloads::saved_tensors) return;
  if (!job.lora) {
    job.checkpointing = Checkpointing::non_reentrant;
  } else if (habits.offloading_replaces_checkpoints) {
    job.checkpointing = Checkpointing::off;
  }
}

// Its backend and mode, unlike Trainer's, turn nothing on.
void settle_compilation(Reader& reader) {
  Settings& settings = reader.settings;
  if (settings.spelling("torch_compile") == "auto") {
    settings.rewrite("torch_compile", reader.version("torch") >= Version{2, 5, 1});
  }
  if (settings.is_on("torch_compile")) return;
  settings.remove("torch_compile_backend");
  settings.remove("torch_compile_mode");
}

void read_evaluation(Reader& reader, bool in_eights) {
  Settings& settings = reader.settings;
  const bool has_data = settings.number("val_set_size").value_or(0) > 0 || settings.is_on("test_datasets");
  settings.skip("test_datasets");
  const bool is_off = settings.has("eval_strategy") && !settings.is_on("eval_strategy");
  const bool scheduled = settings.is_on("evals_per_epoch") || settings.is_on("eval_steps") ||
                         settings.is_on("eval_strategy") || settings.is_on("rl");
  const int64_t size = settings.count("eval_batch_size", 1, most_rows).value_or(reader.job.batch_size);
  reader.job.evaluation.reset();
  reader.out.evaluation_batch_is_fixed = in_eights;
  if (has_data && scheduled && !is_off) reader.job.evaluation = Evaluation{.batch_size = in_eights ? 8 : size};
}

// ModelLoader._configure_embedding_dtypes
void read_casts(Reader& reader, const AxolotlHabits& habits, const TrainerHabits& trainer) {
  Job& job = reader.job;
  Loading& loading = job.loading;
  const bool skips_embeddings = reader.settings.flag("embeddings_skip_upcast").value_or(false) && loading.quantization;
  const auto* zero = job.parallelism.as<Zero>();
  const bool fsdp = job.parallelism.as<Fsdp>() != nullptr;
  loading.empties_cache_at_end = true;
  const bool stays =
      reader.settings.flag("experimental_skip_move_to_device").value_or(!habits.loads_to_card_under_fsdp);
  if (fsdp && loading.place == Loading::Place::host && !stays) loading.place = Loading::Place::card;
  if (loading.place == Loading::Place::shards) return;

  loading.narrows_them_again = job.lora || fsdp || job.code.attention == AttentionKind::flash;
  loading.widens_embeddings_and_norms =
      !fsdp && !skips_embeddings && (habits.widens_when_it_will_narrow || !loading.narrows_them_again);
  const bool is_sharded = fsdp || (zero && zero->stage == 3);
  const bool is_asked = reader.settings.is_on("load_in_4bit") || reader.settings.is_on("load_in_8bit");
  if (loading.quantization && is_asked && job.lora && !is_sharded && !loading.quantization->covers_fused_experts) {
    loading.upcast = skips_embeddings ? Upcast::norms : Upcast::all_unquantized;
    loading.empties_cache_after_upcast = trainer.upcast_empties_cache;
  }
}

// Packed documents go into one row for FlashAttention, and otherwise stay in rows with a mask.
void read_rows(Reader& reader) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const int64_t cap = settings.count("sequence_len", 1, most_tokens).value_or(512);
  if (!job.preference) {
    const bool packs = settings.flag("sample_packing").value_or(false);
    const bool pads = settings.flag("pad_to_sequence_len").value_or(packs);
    const bool streams = settings.is_on("pretraining_dataset");
    settings.skip("pretraining_dataset");
    Rows& rows = job.rows;
    rows.fill_cap = packs || streams;
    rows.packed = packs;
    rows.flattened =
        packs && !settings.flag("multipack_real_batches").value_or(job.code.attention != AttentionKind::flash);
    rows.may_differ = !packs;
    rows.pad_to_multiple_of = settings.count("pad_to_multiple_of", 1, most_tokens).value_or(64);
    if (pads) rows.pad_to_multiple_of = round_up(cap, rows.pad_to_multiple_of);
  } else if (job.preference->kind == Preference::Kind::reward) {
    settings.skip("pad_to_sequence_len");
  }
  read_row_length(reader, settings.named("sequence_len"), cap);
}

// utils/__init__.py: set_pytorch_cuda_alloc_conf.
void default_allocator(Reader& reader, const AxolotlHabits& habits) {
  if (reader.variable("PYTORCH_CUDA_ALLOC_CONF") || reader.variable("PYTORCH_ALLOC_CONF")) return;
  const std::string options =
      text("expandable_segments:True{}", habits.rounds_allocations ? ",roundup_power2_divisions:16" : "");
  reader.job.cuda.allocator = parse_allocator_options(options, "", reader.out.unmodelled);
}

// `axolotl merge-lora` loads the base in 16 bits, on one card unless lora_on_cpu is set.
void read_merge(Reader& reader, const AxolotlHabits& habits) {
  Job& job = reader.job;
  if (habits.merges_file_by_file && reader.settings.word("merge_method") != "legacy") {
    throw NotModelled(
        "from Axolotl 0.16 merging goes one file of weights at a time, which is not modelled. It needs little memory",
        "the command");
  }
  job.trains = false;
  job.merges_adapters = true;
  job.parallelism = {};
  job.loading = {
      .dtype = job.loading.dtype,
      .place = reader.settings.flag("lora_on_cpu").value_or(false) ? Loading::Place::host : Loading::Place::card,
      .widens_embeddings_and_norms = true,
      .narrows_them_again = true};
}

// utils/schemas/config.py: default_dataloader_opts. Every rank gets as many workers as the whole job has GPUs.
void default_loaders(Reader& reader, const AxolotlHabits& habits) {
  Settings& settings = reader.settings;
  const Named given = settings.named("dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor");
  if (!habits.prefetches_far || settings.has(given.name)) return;
  settings.add("dataloader_num_workers", std::min(reader.job.parallelism.ranks, most_workers), "");
  settings.add("dataloader_prefetch_factor", 256, "");
}

void read(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const std::string action = join(command.program, " ");
  for (const char* other : {"inference", "preprocess", "vllm-serve", "lm-eval"}) {
    if (has_word(action, other) || has_word(action, text("axolotl.cli.{}", other))) {
      throw NotModelled(text("axolotl {} is not modelled yet", other), "the command");
    }
  }
  reader.drop_unknown(setting_spans);
  for (const auto& [inner, own] : translations) settings.translate(inner, own);
  const auto method = read_method(settings);
  reader.refuse_methods("layer_offloading diffusion ebft");
  if (settings.count("expert_parallel_size", 1, INT32_MAX) > 1) reader.refuse_methods("expert_parallel_size");
  const Value optimizer_name = settings.spelling("optimizer");
  const auto own_optimizer = take_own_optimizer(reader);
  reader.read_model("base_model", settings.named("overrides_of_model_config model_config").name);

  const AxolotlHabits habits = axolotl_habits(reader.out.stack);
  TrainerHabits trainer = trainer_habits(reader.out.stack, job.architecture.type);
  trainer.batch_size = 1;
  trainer.optimizer = "adamw_torch_fused";
  trainer.config_sets_cache = false;
  trainer.fsdp_version = 1;
  trainer.fsdp_wraps_by_default = trainer.fsdp2_wraps_embeddings = false;
  trainer.refuses_two_checkpointings = false;
  trainer.reentrant = !settings.is_on("rl") && !settings.is_on("unfrozen_parameters") &&
                      (habits.reentrant || settings.spelling("deepspeed").find("zero3") != std::string::npos);
  if (settings.is_on("fsdp_config") && !settings.is_on("fsdp"))
    settings.add("fsdp", true, settings.named("fsdp_config").where);
  if (!reader.is_launched && !settings.has("device_map")) settings.add("device_map", "auto", "");

  read_axolotl_model(reader, habits, trainer);
  read_offloading(reader, habits);
  settle_compilation(reader);
  read_training_arguments(reader, trainer, false);
  if (own_optimizer) {
    job.optimizer = *own_optimizer;
    settings.rewrite("optimizer", optimizer_name);
    settings.skip("optimizer");
  }
  read_cuda_setup(reader, trainer);
  default_allocator(reader, habits);
  settle_offloaded_checkpoints(job, habits);
  if (auto* fsdp = std::get_if<Fsdp>(&job.parallelism.kind); fsdp && job.lora) fsdp->wraps_adapters = true;
  read_evaluation(reader, habits.evaluates_rl_in_eights && settings.is_on("rl"));
  read_casts(reader, habits, trainer);
  if (method) read_preference_trainer(reader, *method, has_word("dpo ipo kto", settings.spelling("rl")));
  job.empties_cache_each_step = method == PreferenceMethod::dpo && habits.empties_cache_in_dpo;
  read_rows(reader);
  read_axolotl_split(reader);
  default_loaders(reader, habits);
  read_axolotl_kernels(reader, habits);
  read_axolotl_extras(reader);
  check_axolotl(reader, habits);
  if (has_word(action, "merge-lora") || has_word(action, "axolotl.cli.merge_lora")) read_merge(reader, habits);
}

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  const bool by_command =
      script.starts_with("axolotl.") || (!command.program.empty() && file_name(command.program.front()) == "axolotl");
  return by_command || (settings.has("base_model") && command.flags.empty());
}

}  // namespace

const Framework axolotl{
    .name = "axolotl", .commands = "axolotl", .harmless = harmless, .recognises = recognises, .read = read};

}  // namespace willfit
