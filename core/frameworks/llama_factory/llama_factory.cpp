// LLaMA-Factory's YAML, JSON or flags: TrainingArguments, and its own settings for the model, the method and the data.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "frameworks/frameworks.h"
#include "frameworks/llama_factory/llama_factory.h"
#include "frameworks/loaders.h"
#include "frameworks/trl/trl.h"
#include "frameworks/version_rule.h"
#include "models/blocks/vision.h"
#include "models/config.h"

namespace willfit {
namespace {

// The defaults are those of 0.9.0.
struct FactoryHabits {
  int64_t cutoff = 1024;
  bool fsdp_keeps_dtype = true;  // of the trained parameters
  bool loads_checkpoint_dtype = false;
  bool unpacks_checkpoints = false;
};

using H = FactoryHabits;

// From hparams/data_args.py, model/adapter.py and model/loader.py of each release.
constexpr auto rules = std::to_array<VersionRule<H>>({
    {"llamafactory", {0, 9, 1}, [](H& h) { h.cutoff = 2048; }},
    {"llamafactory", {0, 9, 3}, [](H& h) { h.fsdp_keeps_dtype = false; }},
    {"llamafactory", {0, 9, 4}, [](H& h) { h.loads_checkpoint_dtype = h.unpacks_checkpoints = true; }},
});

constexpr std::string_view harmless =
    "apollo_scale* apollo_update_interval asft_alpha badam_start_block badam_switch_* badam_verbose eaft_alpha "
    "calculate_per_token_loss fp8_enable_fsdp_float8_all_gather galore_scale galore_update_interval "
    "overlap_param_gather use_mca "
    "use_v1_kernels "  // it has kernels only for NPUs
    "batching_workers cp_mode dist_config.dcp_path lr_scheduler_config.* max_new_tokens model_class optim_config.* "
    "peft_config.lora_alpha sample_backend train_dataset "
    "adapter_folder adapter_name_or_path buffer_size create_new_adapter data_shared_file_system dataset default_system "
    "disable_shuffling dpo_label_smoothing early_stopping_steps enable_thinking eval_dataset eval_on_each_dataset "
    "export_* "
    "hf_hub_token ignore_pad_token_for_loss image_* include_effective_tokens_per_second infer_* interleave_probs kto_* "
    "ld_alpha "
    "loraplus_* mask_history master_* max_samples media_dir mix_strategy ms_hub_token om_hub_token pissa_* plot_loss "
    "pref_* "
    "preprocessing_batch_size print_param_status ray_* ref_model_adapters rope_scaling simpo_gamma "
    "split_special_tokens swanlab_* template "
    "tokenized_path tool_format train_on_prompt use_swanlab val_size video_*";

std::vector<std::string> listed(Settings& settings, std::string_view key) {
  return split(join(settings.words(key), ","), ",");
}

void read_loading(Reader& reader, const H& habits, const TrainerHabits& trainer) {
  Settings& settings = reader.settings;
  Loading& loading = reader.job.loading;
  const DType stored = reader.job.architecture.checkpoint_dtype;
  DType compute = stored == DType::bfloat16 && reader.out.gpu.compute_capability >= 80 ? stored : DType::float16;
  if (settings.is_on("fp16")) compute = DType::float16;
  if (settings.is_on("bf16") || settings.is_on("pure_bf16")) compute = DType::bfloat16;
  loading.dtype = habits.loads_checkpoint_dtype ? stored : compute;
  loading.place = Loading::Place::card;
  loading.from_checkpoint = !settings.flag("train_from_scratch").value_or(false);
  if (settings.flag("upcast_layernorm").value_or(false)) loading.upcast = Upcast::norms;
  reader.out.names.dtype = {"bf16", "LLaMA-Factory's default"};

  const Named bits = reader.out.names.quantization = settings.named("quantization_bit");
  const auto width = settings.count(bits.name, 1, 8);
  const std::string method = settings.word("quantization_method").value_or("bnb");
  const bool twice = settings.flag("double_quantization").value_or(true);
  settings.choice("quantization_type", "nf4 fp4");
  if (!width) return;
  if (!has_word("bnb bitsandbytes", method))
    throw NotModelled(text("quantisation by {} is not modelled yet", method), bits.where);
  if (*width != 4 && *width != 8) throw BadInput("bitsandbytes has only 4 and 8 bits", bits.where);
  loading.quantization = trainer.quantization;
  loading.quantization->bits = static_cast<int>(*width);
  loading.quantization->double_quantization = twice;
  loading.quantization->compute_dtype = loading.quantization->storage = compute;
}

void read_attention_choice(Reader& reader, TrainerHabits trainer) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("flash_attn");
  const std::string name = settings.choice(setting.name, "auto disabled sdpa fa2 fa3").value_or("auto");
  const bool flash = name.starts_with("fa") || (name == "auto" && reader.job.architecture.type == "gemma2");
  if (flash || name != "auto") trainer.attention = flash ? "flash_attention_2" : name == "sdpa" ? "sdpa" : "eager";
  read_attention(reader, trainer);
  reader.out.names.attention = setting;
  reader.out.flash_name = "fa2";
}

void read_lora(Reader& reader, const TrainerHabits& trainer) {
  Settings& settings = reader.settings;
  Lora lora = trainer.lora;
  lora.all_linear_covers_fused_experts = false;
  lora.rank = settings.count("lora_rank", 1, 1 << 16).value_or(8);
  lora.dropout = settings.number("lora_dropout").value_or(0) > 0;
  lora.modules_to_save = listed(settings, "additional_target");
  lora.skips_vision = settings.flag("freeze_vision_tower").value_or(true);
  lora.skips_language = settings.flag("freeze_language_model").value_or(false) && reader.job.architecture.vision;
  lora.decomposes = settings.flag("use_dora").value_or(false);
  settings.skip("freeze_multi_modal_projector");  // it never gets adapters
  reader.out.names.lora_dropout = settings.named("lora_dropout");
  reader.out.names.lora_targets = settings.named("lora_target");
  std::vector<std::string> targets = listed(settings, "lora_target");
  const bool starts_anew = settings.flag("create_new_adapter").value_or(false);
  if (!starts_anew && settings.is_on("adapter_name_or_path") &&
      read_saved_adapter(reader, trainer, "adapter_name_or_path"))
    return;
  if (targets.empty() || targets.front() == "all") targets = {"all-linear"};
  set_lora_targets(reader, trainer, targets, lora);
  reader.job.lora = lora;
}

// OFT has LoRA's other settings.
void read_rotations(Reader& reader, const TrainerHabits& trainer) {
  reader.settings.translate("lora_target", "oft_target");
  read_lora(reader, trainer);
  const int64_t block = reader.settings.count("oft_block_size", 2, 1 << 12).value_or(32);
  if (reader.job.lora) reader.job.lora->rotated_block = block;
}

// `freeze` trains the last few layers, or for a negative count the first few.
std::vector<std::string> trained_pieces(Settings& settings, int64_t layers) {
  const int64_t count =
      std::clamp(settings.count("freeze_trainable_layers", -most_layers, most_layers).value_or(2), -layers, layers);
  const int64_t stride = count > 0 && settings.flag("use_llama_pro").value_or(false) ? layers / count : 1;
  std::vector<std::string> modules = listed(settings, "freeze_trainable_modules");
  if (modules.empty() || modules.front() == "all") modules = {""};
  std::vector<std::string> pieces = listed(settings, "freeze_extra_modules");
  for (int64_t i = 0; i < std::abs(count); ++i) {
    for (const std::string& module : modules)
      pieces.push_back(text(".{}.{}", count > 0 ? layers - 1 - i * stride : i, module));
  }
  return pieces;
}

void read_frozen(Reader& reader, bool trains_few_layers) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const bool skips_tower = settings.flag("freeze_vision_tower").value_or(true);
  const bool skips_projector = settings.flag("freeze_multi_modal_projector").value_or(true);
  const bool skips_language = settings.flag("freeze_language_model").value_or(false);
  const bool skips_part = job.architecture.vision && (skips_tower || skips_projector || skips_language);
  if (reader.out.model.empty() || (!trains_few_layers && !skips_part)) return;
  const auto is_frozen = [&](const std::string& path) {
    if (!is_vision(path)) return skips_language;
    return is_projector(path) ? skips_projector : skips_tower;
  };
  const auto pieces =
      trains_few_layers ? trained_pieces(settings, job.architecture.layers) : std::vector<std::string>{""};
  std::vector<std::string> paths = module_paths(job.architecture, job.code);
  std::erase_if(paths, [&](const std::string& path) {
    const auto is_in_path = [&](const std::string& piece) { return path.find(piece) != std::string::npos; };
    return (skips_part && is_frozen(path)) || std::ranges::none_of(pieces, is_in_path);
  });
  if (paths.empty())
    throw BadInput("the freeze settings leave nothing to train", settings.named("finetuning_type").where);
  job.trained_paths = paths;
}

// train/dpo, train/kto and train/rm.
void read_preference(Reader& reader, std::string_view stage) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  Preference preference{.widens_logits = true, .keeps_logits = true};
  const auto loss = settings.choice("pref_loss", "sigmoid hinge ipo kto_pair orpo simpo");
  if (job.lora && !settings.has("ref_model")) preference.reference = Preference::Reference::adapters_off;
  if (settings.word("ref_model")) reader.assume("The reference model has the shapes and the dtype of the trained one.");
  if (stage == "rm" || (stage == "dpo" && has_word("orpo simpo", loss.value_or(""))))
    preference.reference = Preference::Reference::none;
  if (stage == "kto") {
    preference.kind = Preference::Kind::unpaired;
    preference.copies_logits_to_log = true;
  }
  if (stage == "rm") {
    preference.kind = Preference::Kind::reward;
    preference.returns_hidden_states = true;
  } else {
    disable_dropout(job);
  }
  job.preference = preference;
}

void read_rows(Reader& reader, const H& habits, std::string_view stage) {
  Settings& settings = reader.settings;
  Rows& rows = reader.job.rows;
  const bool is_neat = settings.flag("neat_packing").value_or(false);
  rows.fill_cap = settings.flag("packing").value_or(stage == "pt") || is_neat;
  rows.packed = is_neat;
  rows.may_differ = !rows.fill_cap;
  if (stage != "pt") rows.pad_to_multiple_of = std::lcm<int64_t>(rows.pad_to_multiple_of, 8);
  reader.settings.translate("max_pixels", "image_max_pixels");
  if (!reader.settings.has("image_max_pixels")) reader.settings.add("image_max_pixels", 768 * 768, "");
  read_row_length(reader, settings.named("cutoff_len"),
                  settings.count("cutoff_len", 1, most_tokens).value_or(habits.cutoff));
}

// `llamafactory-cli export` merges on the host unless export_device is auto.
void read_export(Reader& reader) {
  Job& job = reader.job;
  if (job.loading.is_quantized()) {
    reader.refuse(reader.out.names.quantization, "LLaMA-Factory refuses to merge adapters into a quantised model.",
                  "Remove quantization_bit.");
  }
  if (!reader.settings.has("lora_rank") && job.lora && !job.lora->is_saved)
    reader.assume("The adapter covers every linear layer.");
  job.trains = false;
  job.merges_adapters = true;
  job.parallelism = {};
  job.loading.place =
      reader.settings.choice("export_device", "cpu auto") == "auto" ? Loading::Place::card : Loading::Place::host;
  job.loading.trained_dtype.reset();
}

void read_over_trainer(Reader& reader, const H& habits, const std::string& stage, const std::string& method) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const bool exports = settings.has("export_dir");
  TrainerHabits trainer = trainer_habits(reader.out.stack, job.architecture.type);
  trainer.checkpointing = !settings.flag("disable_gradient_checkpointing").value_or(false);
  trainer.reentrant = settings.flag("use_reentrant_gc").value_or(true) &&
                      settings.spelling("accelerate.fsdp_config.fsdp_version") != "2";
  trainer.config_sets_cache = false;
  job.code = trainer.code;
  reader.out.names.lora = settings.named("finetuning_type");
  trainer.unpacks_checkpoints = habits.unpacks_checkpoints;
  trainer.drops_second_quantization = true;
  job.trains = !exports;
  read_loading(reader, habits, trainer);
  read_checkpoint(reader, trainer);
  read_attention_choice(reader, trainer);
  if (method == "oft") {
    read_rotations(reader, trainer);
  } else if (method == "lora") {
    read_lora(reader, trainer);
  } else {
    read_frozen(reader, method == "freeze");
  }
  // It checkpoints the model itself, whatever Trainer is told.
  if (trainer.checkpointing) settings.remove("gradient_checkpointing");
  read_training_arguments(reader, trainer, true);
  read_factory_optimizer(reader);
  read_factory_fp8(reader);
  if (stage == "sft") read_factory_loss(reader);
  read_cuda_setup(reader, trainer);
  reader.out.names.checkpointing = settings.named("disable_gradient_checkpointing");
  reader.out.checkpointing_is_negated = true;
  if (settings.flag("use_unsloth_gc").value_or(false)) job.offloads = Job::Offloads::checkpoints;
  if (job.evaluation && settings.flag("compute_accuracy").value_or(false))
    job.evaluation->keeps = Evaluation::Keeps::token_ids;

  const auto* zero = job.parallelism.as<Zero>();
  const bool is_sharded = (zero && zero->stage == 3) || (job.parallelism.as<Fsdp>() && habits.fsdp_keeps_dtype);
  const bool stays_narrow = settings.flag("pure_bf16").value_or(false) || settings.is_on("use_badam");
  if (!stays_narrow && (!is_sharded || job.loading.quantization)) job.loading.trained_dtype = DType::float32;
  const bool needs_logits = has_word("dpo kto rm", stage);
  if (settings.flag("enable_liger_kernel").value_or(false)) {
    use_liger(reader, settings.named("enable_liger_kernel"), {.linear_cross_entropy = !needs_logits});
  }
  if (needs_logits) read_preference(reader, stage);
  read_rows(reader, habits, stage);
  if (exports) read_export(reader);
  // Its collator for SFT casts pixels to the dtype of the computation.
  if (stage == "sft" && !exports) read_trainer_loaders(reader, job.mixed_dtype().value_or(job.loading.dtype));
}

void read(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const bool is_v1 = is_factory_v1(settings);
  if (is_v1) translate_factory_v1(reader, command);
  const bool exports = settings.has("export_dir");
  const std::string stage = settings.choice("stage", "pt sft rm ppo dpo kto").value_or("sft");
  const std::string method = settings.choice("finetuning_type", "lora oft freeze full").value_or("lora");
  if (stage == "ppo") throw NotModelled("PPO is not modelled yet", settings.named("stage").where);
  if (!exports && !settings.flag("do_train").value_or(false)) {
    throw NotModelled("a job that does not train is not modelled yet. To train, set do_train",
                      settings.named("do_train model_name_or_path").where);
  }
  reader.refuse_methods(
      "use_unsloth use_kt "
      "mixture_of_depths shift_attn "
      "predict_with_generate export_quantization_bit ref_model_quantization_bit");
  reader.read_model("model_name_or_path");

  H habits;
  apply_rules<H>(rules, reader.out.stack, job.architecture.type, habits);
  if (is_factory_megatron(settings)) {
    read_factory_megatron(reader, stage, method);
    read_rows(reader, habits, stage);
    return;
  }
  read_over_trainer(reader, habits, stage, method);
  if (is_v1) settle_factory_v1(reader);
}

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  const bool by_command =
      script.starts_with("llamafactory.") ||
      (!command.program.empty() && has_word("llamafactory-cli lmf", file_name(command.program.front())));
  return by_command ||
         !settings.named("finetuning_type stage cutoff_len template peft_config.export_dir").where.empty();
}

}  // namespace

const Framework llama_factory{.name = "llamafactory",
                              .commands = "llamafactory-cli lmf",
                              .harmless = harmless,
                              .recognises = recognises,
                              .read = read};

}  // namespace willfit
