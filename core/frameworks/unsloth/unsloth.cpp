// A script that loads its model through Unsloth.
#include "frameworks/unsloth/unsloth.h"

#include <algorithm>

#include "base/error.h"
#include "frameworks/frameworks.h"

namespace willfit {
namespace {

constexpr int64_t usual_length = 2048;

// FastLanguageModel has kernels of its own for these. The rest run transformers' code under torch.compile.
bool has_own_kernels(const Reader& reader, const Command& command) {
  return has_word("llama mistral qwen2 qwen3 gemma2", reader.job.architecture.type) &&
         !has_word("FastModel FastVisionModel", command.loader) && !reader.settings.is_on("full_finetuning") &&
         !reader.settings.is_on("load_in_8bit");
}

void read_code(Reader& reader, const UnslothHabits& habits, const TrainerHabits& trainer, bool own_kernels) {
  Job& job = reader.job;
  ModelCode& code = job.code = trainer.code;
  const bool is_ampere = reader.out.gpu.compute_capability >= 80;
  code.fuses_norm = code.fuses_gate = code.fuses_rope = true;
  code.stores_rope_tables = false;
  if (!own_kernels) {
    read_attention(reader, trainer);
    code.sdpa_takes_grouped_heads = code.sdpa_takes_grouped_heads && is_ampere;
    reader.assume("torch.compile fuses this model's norms and activations as Liger's kernels do.");
    if (job.architecture.type.starts_with("gemma3") && !is_ampere) {
      reader.out.unmodelled.emplace_back("the fp32 activations that Unsloth gives Gemma 3 on a card without bfloat16");
    }
    return;
  }
  reader.settings.skip("attn_implementation");
  reader.out.names.attention = reader.settings.named("attn_implementation");
  // xformers, which gets a copy of the keys for each head. It cannot cap scores.
  code.attention = job.architecture.caps_scores && !is_ampere ? AttentionKind::eager : AttentionKind::flash;
  code.flash_repeats_heads = code.trims_logits = true;
  if (habits.shares_rope_tables) return;
  code.stores_rope_tables = true;
  job.architecture.positions = std::min<int64_t>(job.architecture.positions, 32768);  // as far as the tables reach
}

void read_targets(Reader& reader, const TrainerHabits& trainer, Lora& lora) {
  Settings& settings = reader.settings;
  const Named setting = reader.out.names.lora_targets = settings.named("target_modules");
  std::vector<std::string> targets = settings.words(setting.name);
  lora.modules_to_save = settings.words("modules_to_save");
  for (const std::string whole : {"embed_tokens", "lm_head"}) {
    if (std::erase(targets, whole) == 0) continue;
    if (std::ranges::count(lora.modules_to_save, whole) == 0) lora.modules_to_save.push_back(whole);
    report_rewrite(reader, setting, text("Unsloth trains all of {}, and puts no adapter on it.", whole),
                   "If that is not meant, take it out.");
  }
  lora.skips_vision = !settings.flag("finetune_vision_layers").value_or(true);
  const bool attention = settings.flag("finetune_attention_modules").value_or(true);
  const bool mlp = settings.flag("finetune_mlp_modules").value_or(true);
  const bool language = settings.flag("finetune_language_layers").value_or(true);
  if (targets.empty() || targets.front() == "all-linear") {
    targets = {text(R"({}.*\.({}|{})\.[a-z_0-9]*(proj|qkv|fc1|fc2))", language ? "" : R"(model\.vis)",
                    attention ? "self_attn|attn" : "", mlp ? "mlp" : "")};
  }
  set_lora_targets(reader, trainer, targets, lora);
}

void read_lora(Reader& reader, const TrainerHabits& trainer, bool own_kernels, bool has_script) {
  Settings& settings = reader.settings;
  Reading::Names& names = reader.out.names;
  names.lora = settings.named("get_peft_model");
  names.lora_dropout = settings.named("lora_dropout");
  const bool is_called = settings.flag("get_peft_model").value_or(!has_script);
  Lora lora = trainer.lora;
  lora.adapters_in_float = lora.offloads_originals = true;
  lora.rank = settings.count("r", 1, 1 << 16).value_or(16);
  lora.dropout = settings.number("lora_dropout").value_or(0) > 0;
  read_targets(reader, trainer, lora);
  lora.decomposes = settings.flag("use_dora").value_or(false);
  if (read_saved_adapter(reader, trainer, "adapter_name_or_path")) {
    lora = reader.job.lora.value_or(lora);
  } else if (!is_called || settings.is_on("full_finetuning")) {
    read_requires_grad(reader);
    return;
  }
  reader.refuse_methods("qat_scheme");
  if (own_kernels && !lora.dropout && !lora.decomposes && !reader.job.loading.keeps_packed())
    lora.kernels = {.mlp = true, .qkv = true, .output = true, .add_in_place = true};
  if (own_kernels && lora.dropout) {
    reader.report({.code = "unsloth-kernels-off",
                   .severity = Severity::note,
                   .settings = {names.lora_dropout},
                   .message = "With dropout, Unsloth leaves its LoRA kernels out, and PEFT's layers keep more.",
                   .fix = "Set lora_dropout to 0."});
  }
  if (!lora.modules_to_save.empty() && reader.job.loading.dtype == DType::float16)
    reader.job.loading.trained_dtype = DType::float32;
  reader.job.lora = lora;
}

void read_checkpointing(Reader& reader, const UnslothHabits& habits) {
  Job& job = reader.job;
  const Named setting = reader.out.names.checkpointing = reader.settings.named("use_gradient_checkpointing");
  const bool offloads = !reader.settings.has(setting.name) || reader.settings.spelling(setting.name) == "unsloth";
  reader.out.asks_for_checkpointing = offloads || reader.settings.flag(setting.name).value_or(false);
  reader.out.checkpointing_if_on = Checkpointing::reentrant;
  job.checkpointing = reader.out.asks_for_checkpointing ? Checkpointing::reentrant : Checkpointing::off;
  job.inputs_require_grad = reader.out.asks_for_checkpointing;
  job.offloads = offloads ? Job::Offloads::checkpoints : Job::Offloads::nothing;
  job.keeps_offload_buffer = offloads && habits.keeps_offload_buffer;
}

// It sets the variable as it is imported, and takes expandable segments out again under standby.
void read_allocator(Reader& reader, const UnslothHabits& habits) {
  AllocatorOptions& allocator = reader.job.cuda.allocator;
  const bool is_given = reader.variable("PYTORCH_CUDA_ALLOC_CONF") || reader.variable("PYTORCH_ALLOC_CONF");
  if (reader.variable("UNSLOTH_VLLM_STANDBY").value_or("0") != "0") {
    allocator.expandable_segments = false;
  } else if (!is_given) {
    allocator = parse_allocator_options(habits.allocator, "", reader.out.unmodelled);
  }
}

void read_unsloth_loss(Reader& reader, const UnslothHabits& habits, const TrainerHabits& trainer, bool own_kernels) {
  Job& job = reader.job;
  job.loss = {.kind = habits.loss,
              .widening = Loss::Widening::never,
              .shifts_logits = false,
              .fuses_cross_entropy = true,
              .whole_up_to = own_kernels ? habits.whole_logits_up_to : 0,
              .card_bytes = reader.out.gpu.capacity - reader.out.gpu.in_use};
  if (reader.variable("UNSLOTH_RETURN_LOGITS") == "1" || reader.settings.flag("compute_metrics").value_or(false))
    job.loss.kind = Loss::Kind::whole_logits;
  if (job.architecture.type == "gemma3" && !habits.takes_over_gemma3_loss) job.loss = trainer.loss;
}

void read_supervised(Reader& reader, const UnslothHabits& habits, int64_t model_length) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  if (settings.is_on("vision_collator") && job.architecture.vision && !settings.has("max_pixels")) {
    settings.add("max_pixels", 512 * 512, "");  // it shrinks an image to that width
  }
  job.rows.fill_cap = settings.flag("packing").value_or(false);
  settings.skip("padding_free");

  Named length = settings.named("max_seq_length max_length");
  auto cap = settings.count(length.name, 1, most_tokens);
  settings.skip("max_length");
  if (cap && cap != model_length && length.name == "max_length" && habits.model_length_wins) {
    report_rewrite(reader, length,
                   text("Unsloth replaces max_length, {}, by the model's max_seq_length, {}.", *cap, model_length),
                   "Set max_seq_length where the model is loaded.");
    cap.reset();
  }
  if (!cap) length = {"max_seq_length", settings.named("from_pretrained.max_seq_length").where};
  read_row_length(reader, length, std::min(cap.value_or(model_length), model_length));
}

void read_preference(Reader& reader, PreferenceMethod method, int64_t model_length) {
  read_preference_trainer(reader, method, false);
  const Named length = reader.settings.named("max_length");
  read_row_length(reader, length,
                  std::min(reader.settings.count(length.name, 1, most_tokens).value_or(1024), model_length));
}

void read_saves(Reader& reader) {
  Job& job = reader.job;
  job.converts_to_gguf = reader.settings.flag("save_gguf").value_or(false);
  const bool merges = reader.settings.word("save_method").value_or("lora") != "lora";
  job.merges_adapters = job.lora && (merges || job.converts_to_gguf);
}

void read(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  if (command.entry == "generate")
    throw NotModelled(
        "Unsloth without a trainer is not modelled yet. Check its model with --model, and --set load_in_4bit=true");
  const UnslothHabits habits = unsloth_habits(reader.out.stack);
  if (!reader.is_launched) reader.out.cards.resize(1);
  read_unsloth_model(reader);
  TrainerHabits trainer = trainer_habits(reader.out.stack, job.architecture.type);
  if (habits.has_trainer_defaults) {
    trainer.batch_size = 4;
    trainer.optimizer = "adamw_8bit";
  }
  const bool own_kernels = has_own_kernels(reader, command);
  read_code(reader, habits, trainer, own_kernels);
  read_lora(reader, trainer, own_kernels, !command.loader.empty());
  job.keeps_unpacking_buffer = habits.keeps_unpacking_buffer && own_kernels && job.loading.quantization;
  read_training_arguments(reader, trainer, false);
  if (habits.has_trainer_defaults && !settings.has("gradient_accumulation_steps")) job.accumulation = 2;
  if (habits.has_trainer_defaults && job.evaluation && !settings.has("per_device_eval_batch_size"))
    job.evaluation->batch_size = 4;
  if (is_half(job.loading.dtype)) job.autocast = job.loading.dtype;
  if (job.autocast == DType::float16 && !job.lora) job.loading.trained_dtype = DType::float32;
  job.uses_cache = false;
  if (job.evaluation) job.evaluation->uses_cache = false;
  read_checkpointing(reader, habits);
  read_cuda_setup(reader, trainer);
  read_allocator(reader, habits);
  read_saves(reader);

  const int64_t model_length = settings.count("from_pretrained.max_seq_length", 1, most_tokens).value_or(usual_length);
  if (command.entry == "GRPOTrainer" || settings.has("num_generations")) {
    read_unsloth_grpo(reader, habits, model_length);
    return;
  }
  reader.refuse_methods("fast_inference");
  if (const auto method = preference_method(command, settings)) {
    read_preference(reader, *method, model_length);
  } else {
    read_unsloth_loss(reader, habits, trainer, own_kernels);
    read_supervised(reader, habits, model_length);
  }
}

bool recognises(const Command& command, std::string_view /*script*/, const Settings& /*settings*/) {
  return command.loader.starts_with("Fast");
}

}  // namespace

void report_rewrite(Reader& reader, const Named& setting, std::string message, std::string fix) {
  reader.report({.code = "rewritten-setting",
                 .severity = Severity::warning,
                 .settings = {setting},
                 .message = std::move(message),
                 .fix = std::move(fix)});
}

const Framework unsloth{
    .name = "unsloth",
    .harmless =
        "beta bias embedding_learning_rate fix_tokenizer float8_kv_cache gpu_memory_utilization "
        "init_lora_weights local_files_only loftq_config "
        "max_lora_rank max_pixels max_prompt_length max_seq_length random_state revision rope_scaling "
        "task_type temporary_location unsloth_num_chunks vision_collator",
    .recognises = recognises,
    .read = read};

}  // namespace willfit
