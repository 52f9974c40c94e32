// OpenRLHF's train_sft, train_dpo and train_rm, and the model that its PPO shares with them.
#include "frameworks/openrlhf/openrlhf.h"

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr std::string_view harmless_in_openrlhf =
    // Of 0.10.2 and later.
    "actor.adam.* actor.aux_loss_coef actor.dual_clip actor.eps_clip* actor.loss_agg_mode actor.lr_* actor.max_norm "
    "actor.min_lr_ratio actor.policy_loss_type adam.* algo.* ckpt.* critic.adam.* critic.freezing_steps critic.lr_* "
    "critic.max_norm critic.save_value_network critic.value_clip data.* ds.lora.alpha "
    "ds.use_universal_ckpt ds.value_head_prefix eval.* logger.* model.aux_loss_coef model.beta "
    "model.compute_fp32_loss_enable "
    "model.ipo_enable model.label_smoothing model.loss_type model.margin_loss_enable model.nll_loss_coef "
    "model.pretrain_mode_enable reward.clip_range reward.normalize_enable reward.overlong_* "
    "reward.stop_properly_penalty_coef "
    "rollout.vllm_generate_batch_size train.async_queue_size train.max_epochs train.num_episodes "
    "train.partial_rollout_enable "
    "train.seed vllm.sync_* "
    // Of those before, and of both.
    "actor_learning_rate advantage_std_norm agent_* apply_chat_template async_queue_size aux_loss_coef best_metric_key "
    "beta "
    "chosen_key ckpt_path compute_fp32_loss critic_learning_rate dataset disable_* dual_clip dynamic_filtering* "
    "enable_vllm_is_correction eps_clip* eval_* freezing_actor_steps gamma input_* ipo kl_* l2 label_* lambd "
    "load_checkpoint loss lr_* margin_loss max_ckpt_* max_epochs max_norm max_samples min_lr_ratio multiturn "
    "nll_loss_coef "
    "normalize_reward num_episodes output_key overlong_* partial_rollout perf policy_loss_type pretrain_mode "
    "prompt_data* "
    "prompt_key prompt_split rejected_key reward_clip_range stop_properly_penalty_coef "
    "tokenizer_chat_template train_split use_ds_universal_ckpt use_kl_* use_ms use_tensorboard use_wandb value_* "
    "vllm_generate_batch_size vllm_is_* vllm_sync_*";

std::string method_of(const Command& command) {
  const std::string script = script_of(command);
  const std::string module = script.ends_with(".py") ? script.substr(0, script.size() - 3) : script;
  return module.substr(module.rfind('.') + 1);
}

bool is_set(Reader& reader, std::string_view key) { return reader.settings.flag(key).value_or(false); }

void read_openrlhf_lora(Reader& reader, const TrainerHabits& library) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  Lora lora = library.lora;
  reader.out.names.lora = settings.named("ds.lora.rank");
  reader.out.names.lora_targets = settings.named("ds.lora.target_modules");
  reader.out.names.lora_dropout = settings.named("ds.lora.dropout");
  lora.rank = settings.count("ds.lora.rank", 0, 1 << 16).value_or(0);
  lora.dropout = settings.number("ds.lora.dropout") > 0;
  const std::vector<std::string> targets = settings.words("ds.lora.target_modules");
  if (lora.rank == 0) return;
  set_lora_targets(reader, library, targets.empty() ? std::vector<std::string>{"all-linear"} : targets, lora);
  job.lora = lora;
  job.inputs_require_grad = true;
}

// utils/deepspeed/deepspeed_utils.py. DeepSpeed drops its "auto" sizes, and takes its own defaults.
void read_openrlhf_zero(Reader& reader, const TrainerHabits& library) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  reader.out.names.sharding = settings.named("ds.zero_stage");
  Zero zero = library.zero;
  zero.stage = static_cast<int>(settings.count("ds.zero_stage", 0, 3).value_or(2));
  if (zero.stage == 0)
    throw NotModelled("OpenRLHF without a ZeRO stage is not modelled yet", reader.out.names.sharding.where);
  zero.dtype = job.loading.dtype;
  zero.overlaps = is_set(reader, "ds.overlap_comm") || zero.stage == 3;
  zero.offloads_optimizer = is_set(reader, "ds.adam_offload");
  zero.pins_optimizer = true;
  zero.gathers_to_save = true;
  job.optimizer.kind = OptimizerKind::adamw_fused;
  job.parallelism.kind = zero;
  if (zero.stage == 3 && !job.loading.quantization) job.loading.place = Loading::Place::shards;
  for (const char* key : {"ds.zpg", "ds.tensor_parallel_size"}) {
    const Named setting = settings.named(key);
    if (settings.count(key, 1, 1 << 20) > 1)
      reader.out.unmodelled.push_back(text("{} ({})", setting.name, setting.where));
  }
}

void read_ring(Reader& reader) {
  const Named setting = reader.settings.named("ds.ring_attn_size");
  const int64_t ring = reader.settings.count(setting.name, 1, 1 << 10).value_or(1);
  const int64_t heads = reader.settings.count("ds.ring_attn_head_stride", 1, 1 << 10).value_or(1);
  if (reader.job.parallelism.ranks % ring != 0) {
    reader.refuse(setting, text("{} must divide the {} GPUs.", setting.name, reader.job.parallelism.ranks),
                  "Lower it.");
    return;
  }
  reader.job.sequence = {.ring = ring, .kind = SequenceSplit::Ring::gathered_by_head, .heads_at_once = heads};
}

void read_offline(Reader& reader, const OpenrlhfHabits& habits, const std::string& method) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  read_openrlhf_model(reader, habits, "model.");
  const Named size = reader.out.names.batch_size = settings.named("train.micro_batch_size");
  job.batch_size = settings.count(size.name, 1, most_rows).value_or(method == "train_rm" ? 1 : 8);
  const int64_t update = settings.count("train.batch_size", 1, most_rows).value_or(128);
  const int64_t ring = job.sequence.ranks();
  const int64_t at_once = job.batch_size * std::max<int64_t>(job.parallelism.ranks / ring, 1);
  if (update % at_once != 0) {
    reader.refuse(size,
                  text("DeepSpeed needs the batch of {} to be a multiple of the {} rows that the GPUs take at once.",
                       update, at_once),
                  text("Lower {}, or raise {}.", size.name, settings.named("train.batch_size").name));
  }
  job.accumulation = ceil_div(update, at_once);
  if (method != "train_sft") {
    const bool is_dpo = method == "train_dpo";
    job.preference =
        Preference{.kind = is_dpo ? Preference::Kind::pairs : Preference::Kind::reward,
                   .reference = is_dpo ? Preference::Reference::second_model : Preference::Reference::none};
    job.rows.flattened = job.rows.packed;
    if (!is_dpo) job.architecture = with_value_head(job.architecture);
    if (settings.spelling("ref.model_name_or_path") != settings.spelling("model.model_name_or_path") &&
        settings.has("ref.model_name_or_path")) {
      reader.assume("The reference has the shapes of the model that is trained.");
    }
  }
  read_row_length(reader, settings.named("data.max_len"),
                  settings.count("data.max_len", 1, most_tokens).value_or(method == "train_sft" ? 2048 : 512));
  if (method != "train_sft") return;
  const Role actor{.training = MicroBatch{.rows = job.batch_size}, .rows_in_update = update, .keeps_logits = true};
  names_of(reader, actor.kind).training = size;
  use_turns(reader, {.roles = {actor}, .method = "SFT", .saves = true});
}

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  const bool has_own_flags =
      !settings.named("micro_train_batch_size train.micro_batch_size").where.empty() &&
      !settings.named("pretrain model.model_name_or_path actor.model_name_or_path").where.empty();
  return script.starts_with("openrlhf.") || (has_own_flags && method_of(command).starts_with("train_"));
}

void prepare(Reader& reader, const Command& command) {
  const bool is_ppo = method_of(command) == "train_ppo_ray";
  translate_flat_flags(reader, is_ppo);
  if (!is_ppo) return;
  Settings& settings = reader.settings;
  const std::string cards = settings.named("actor.num_gpus_per_node").name;
  const std::string nodes = settings.named("actor.num_nodes").name;
  add_defaults(settings, "", text("{}=8 {}=1", cards, nodes));
  settings.translate("launcher.nproc_per_node", cards);
  settings.translate("cluster.tasks_per_node", cards);
  settings.translate("launcher.nnodes", nodes);
}

void read(Reader& reader, const Command& command) {
  const std::string method = method_of(command);
  const OpenrlhfHabits habits = openrlhf_habits(reader.out.stack);
  if (method == "train_ppo_ray") {
    read_openrlhf_ppo(reader, habits);
  } else if (has_word("train_sft train_dpo train_rm", method)) {
    read_offline(reader, habits, method);
  } else {
    throw NotModelled(
        text("of OpenRLHF's programs, only train_sft, train_dpo, train_rm and train_ppo_ray are modelled, and not '{}'",
             method),
        "the command");
  }
}

}  // namespace

void read_openrlhf_model(Reader& reader, const OpenrlhfHabits& habits, const std::string& role) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  reader.read_model(role + "model_name_or_path");
  reader.stop_if_missing();
  note_packed_checkpoint(reader);
  const Named optimizer = settings.named(text("optim {}optim", role));
  if (settings.choice(optimizer.name, "adam muon") == "muon")
    throw NotModelled("Muon is not modelled yet", optimizer.where);
  TrainerHabits library = trainer_habits(reader.out.stack, job.architecture.type);
  read_ring(reader);
  job.rows.packed =
      is_set(reader, "ds.packing_samples") || job.sequence.ring > 1 || settings.is_on("train.dynamic_batch_enable");
  const bool flashes = is_set(reader, "flash_attn") || habits.flash_by_default || job.rows.packed;
  library.attention = flashes ? "flash_attention_2" : "eager";
  job.code = library.code;
  settings.translate("attn_implementation", settings.named("ds.attn_implementation").name);
  read_attention(reader, library);
  if (job.rows.packed) job.code.attention = AttentionKind::flash;  // whatever was asked for
  read_cuda_setup(reader, library);

  const bool is_half_precision = is_set(reader, "bf16") || habits.half_by_default;
  reader.out.names.dtype = settings.named("ds.param_dtype bf16");
  job.loading.dtype = is_half_precision ? DType::bfloat16 : DType::float32;
  if (settings.choice("ds.param_dtype", "bf16 fp16") == "fp16") job.loading.dtype = DType::float16;
  job.loading.maps_checkpoint = library.maps_checkpoint;
  reader.out.names.quantization = settings.named("ds.load_in_4bit");
  if (is_set(reader, "ds.load_in_4bit")) {
    job.loading.quantization = library.quantization;
    job.loading.quantization->bits = 4;
    job.loading.quantization->double_quantization = true;
    job.loading.quantization->compute_dtype = DType::bfloat16;
    job.loading.place = Loading::Place::card;
  }
  read_openrlhf_lora(reader, library);
  if (is_set(reader, "ds.use_liger_kernel"))
    use_liger(reader, settings.named("ds.use_liger_kernel"), {.linear_cross_entropy = false});

  reader.out.names.checkpointing = settings.named(role + "gradient_checkpointing_enable");
  reader.out.checkpointing_if_on = is_set(reader, role + "gradient_checkpointing_reentrant")
                                       ? Checkpointing::reentrant
                                       : Checkpointing::non_reentrant;
  reader.out.asks_for_checkpointing = is_set(reader, role + "gradient_checkpointing_enable");
  if (reader.out.asks_for_checkpointing) job.checkpointing = reader.out.checkpointing_if_on;
  job.policy = PolicyHead{.widens = true};
  job.saving = {.adapters_only = job.lora.has_value()};
  read_openrlhf_zero(reader, library);
}

const Framework openrlhf{.name = "openrlhf",
                         .commands = "python python3",
                         .harmless = harmless_in_openrlhf,
                         .recognises = recognises,
                         .read = read,
                         .prepare = prepare};

}  // namespace willfit
