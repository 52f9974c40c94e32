// `swift sft`, `pt` and `rlhf`: arguments/sft_args.py, trainers/mixin.py and seq2seq_trainer.py, and rlhf_trainers.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/sequence_split.h"
#include "frameworks/stock_configs.h"
#include "frameworks/swift/swift.h"
#include "frameworks/trl/trl.h"
#include "models/config.h"

namespace willfit {
namespace {

void read_swift_loading(Reader& reader, const SwiftJob& swift, const TrainerHabits& trainer) {
  Settings& settings = reader.settings;
  Loading& loading = reader.job.loading;
  loading.dtype = swift.dtype;
  loading.place = Loading::Place::card;
  const Named bits = reader.out.names.quantization = settings.named("quant_bits");
  const std::string method = settings.loose_choice("quant_method", "bnb hqq eetq quanto fp8 awq gptq gptq_v2");
  const bool twice = settings.flag("bnb_4bit_use_double_quant").value_or(true);
  const std::string compute = settings.loose_choice("bnb_4bit_compute_dtype", "bfloat16 float16 float32");
  const std::string storage = settings.loose_choice("bnb_4bit_quant_storage", "uint8 bfloat16 float16 float32");
  settings.choice("bnb_4bit_quant_type", "nf4 fp4");
  if (has_word("hqq eetq quanto fp8", method)) {
    throw NotModelled(text("quantisation by {} is not modelled yet", method), settings.named("quant_method").where);
  }
  const auto width = settings.count(bits.name, 1, 8);
  if (method != "bnb") return;
  if (width != 4 && width != 8) {
    throw BadInput("bitsandbytes needs quant_bits of 4 or 8", settings.named("quant_bits quant_method").where);
  }
  loading.quantization = trainer.quantization;
  loading.quantization->bits = width == 4 ? 4 : 8;
  loading.quantization->double_quantization = twice;
  loading.quantization->compute_dtype =
      floating_dtype(compute).value_or(swift.dtype == DType::bfloat16 ? swift.dtype : DType::float32);
  loading.quantization->storage = floating_dtype(storage).value_or(DType::uint8);
}

void read_swift_attention(Reader& reader, TrainerHabits trainer) {
  const Named setting = reader.settings.named("attn_impl");
  const std::string name =
      reader.settings
          .choice(setting.name, "eager sdpa flash_attn flash_attention_2 flash_attention_3 flash_attention_4")
          .value_or(std::string(trainer.attention));
  trainer.attention = name == "flash_attn" ? "flash_attention_2" : std::string_view(name);
  read_attention(reader, trainer);
  reader.out.names.attention = setting;
  reader.out.flash_name = "flash_attn";
}

// Its names for DeepSpeed's and FSDP's configs, and the file that holds both of FSDP's settings.
void open_sharding_configs(Reader& reader) {
  Settings& settings = reader.settings;
  if (const std::string name = settings.spelling("deepspeed"); has_word(swift_zero_presets, name)) {
    const Value preset = stock_config("ms-swift", name + ".json").value_or(Document{}).content;
    settings.add_beneath("deepspeed", {settings.named("deepspeed").where, preset});
  }
  if (!settings.is_on("fsdp")) return;
  const Named setting = settings.named("fsdp");
  const std::string path = settings.spelling(setting.name);
  const Value::Map preset{{"fsdp_version", 2},
                          {"cpu_ram_efficient_loading", true},
                          {"state_dict_type", "SHARDED_STATE_DICT"},
                          {"activation_checkpointing", true}};
  const auto file = path == "fsdp2" ? std::nullopt : reader.files.document(path);
  if (!file && path != "fsdp2") reader.assume(text("{} is not here, so it was taken to be ms-swift's fsdp2.", path));
  const Value* own = file ? file->content.find("fsdp_config") : nullptr;
  const Value* options = file ? file->content.find("fsdp") : nullptr;
  settings.rewrite(setting.name, options ? *options : Value("full_shard auto_wrap"));
  if (!file) settings.add_beneath("fsdp_config", {setting.where, Value(preset)});
  if (file && own) settings.add_beneath("fsdp_config", {file->name, *own});
  if (settings.is_on("fsdp_config.activation_checkpointing")) settings.rewrite("gradient_checkpointing", false);
}

// A process that has several cards to itself deals the layers out over them.
void spread_over_own_cards(Reader& reader) {
  Settings& settings = reader.settings;
  const Named processes = settings.named("env.NPROC_PER_NODE");
  const int64_t ranks = reader.job.parallelism.ranks_on_node;
  if (reader.job.parallelism.ranks > 1) {
    const auto listed = std::ssize(split(settings.spelling("env.CUDA_VISIBLE_DEVICES"), ","));
    if (listed < 2 * ranks) return;
    throw NotModelled(text("each of the {} processes spreads its model over {} cards, which is not modelled yet", ranks,
                           listed / ranks),
                      processes.where);
  }
  const size_t cards = reader.out.cards.size();
  if (cards == 1) return;
  const std::string fix = text("Put NPROC_PER_NODE={} before the command, or CUDA_VISIBLE_DEVICES=0.", cards);
  for (const char* key : {"deepspeed", "fsdp", "use_liger_kernel", "use_vllm"}) {
    if (!settings.is_on(key)) continue;
    reader.refuse(settings.named(key),
                  text("One process spreads the model over {} cards, and ms-swift refuses {} with that.", cards, key),
                  fix);
  }
  if (settings.has("device_map")) return;
  settings.add("device_map", "auto", "");
  settings.skip("device_map");
  reader.report({.code = "one-process",
                 .severity = Severity::note,
                 .settings = {{"NPROC_PER_NODE", processes.where}},
                 .message = text("ms-swift starts one process, which deals the layers out over {} cards. They work one "
                                 "at a time, and the last holds the logits.",
                                 cards),
                 .fix = fix});
}

void add_trainer_defaults(Reader& reader, const SwiftJob& swift) {
  Settings& settings = reader.settings;
  constexpr int64_t usual_global_batch = 16;
  const int64_t rows = settings.count("per_device_train_batch_size", 1, most_rows).value_or(1);
  const int64_t to_fill = ceil_div(usual_global_batch, rows * reader.job.parallelism.ranks);
  settings.set_default("gradient_accumulation_steps", swift.task == SwiftTask::grpo ? 1 : to_fill);
  settings.set_default("per_device_eval_batch_size", 1);
  settings.set_default("dataloader_num_workers", reader.out.gpu.system == System::windows ? 0 : 1);
  if (!settings.is_on("bf16") && !settings.is_on("fp16")) {
    settings.set_default(swift.dtype == DType::bfloat16 ? "bf16" : "fp16", true);
  }
  const bool has_rows_to_evaluate =
      settings.number("split_dataset_ratio").value_or(swift.habits.validation_share) > 0 ||
      settings.peek("val_dataset") || settings.peek("cached_val_dataset");
  settings.skip("val_dataset");
  settings.skip("cached_val_dataset");
  const bool saves = !settings.has("save_strategy") || settings.is_on("save_strategy");
  if (has_rows_to_evaluate && saves) settings.set_default("eval_strategy", "steps");
  if (!has_rows_to_evaluate) settings.remove("eval_strategy");
}

void read_own_optimizer(Reader& reader) {
  const Named setting = reader.settings.named("optimizer");
  const std::string name = reader.settings.word(setting.name).value_or("default");
  if (has_word("default lorap multimodal", name)) return;  // they only group the parameters
  if (name != "muon") throw NotModelled(text("the optimizer {} is not modelled yet", name), setting.where);
  reader.job.optimizer = {.kind = OptimizerKind::muon};
  reader.out.names.optimizer = setting;
}

void read_swift_split(Reader& reader, const SwiftHabits& habits) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("sequence_parallel_size");
  const int64_t ranks = settings.count(setting.name, 1, most_rows).value_or(1);
  const int64_t ulysses = habits.has_ring ? std::gcd(reader.job.architecture.key_heads, ranks) : ranks;
  split_sequence(reader, setting,
                 {.ulysses = ulysses, .ring = ranks / ulysses, .kind = SequenceSplit::Ring::passed_twice});
  if (ranks > ulysses && !settings.is_on("padding_free") && !settings.is_on("packing")) {
    reader.refuse(setting,
                  text("The model's {} key heads do not go round {} ranks, and ring attention needs padding_free.",
                       reader.job.architecture.key_heads, ranks),
                  "Set padding_free to true, with attn_impl flash_attn.");
  }
}

// For weights on tokens, and across ranks, it takes the logits from the model and makes the loss itself.
void read_swift_loss(Reader& reader) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const bool is_split = job.sequence.ranks() > 1;
  const auto weighs = [](const std::string& name) { return has_word("react hermes qwen agentflan alpha_umi", name); };
  const Named cause =
      settings.named(is_split ? "sequence_parallel_size" : "enable_dft_loss enable_channel_loss loss_scale");
  const bool is_dft = settings.flag("enable_dft_loss").value_or(false);
  const bool has_channels = settings.flag("enable_channel_loss").value_or(false);
  const bool is_weighted = std::ranges::any_of(split(settings.spelling("loss_scale"), "+"), weighs);
  if (!is_split && !is_dft && !has_channels && !is_weighted) return;
  if (job.loss.kind == Loss::Kind::fused_chunks) {
    reader.ignore(
        settings.named("use_liger_kernel"),
        text("With {}, ms-swift makes the loss from whole logits, and Liger's fused loss does not run.", cause.name),
        "Only its other kernels save memory.");
  }
  const auto own = is_split ? Loss::Widening::never : Loss::Widening::in_loss;
  job.loss = {.widening = job.autocast ? Loss::Widening::in_model : own,
              .shifts_logits = false,
              .balancing = job.loss.balancing};
  if (is_split) job.loss.tokens_in_chunk = settings.count("env.CELOSS_PARALLEL_SIZE", 0, most_tokens).value_or(0);
}

void read_swift_preference(Reader& reader, const SwiftJob& swift) {
  Job& job = reader.job;
  constexpr std::array methods{PreferenceMethod::dpo, PreferenceMethod::kto, PreferenceMethod::orpo,
                               PreferenceMethod::reward};
  read_preference_trainer(reader, methods.at(static_cast<size_t>(swift.task) - static_cast<size_t>(SwiftTask::dpo)),
                          false);
  if (!job.preference) return;
  Preference& preference = *job.preference;
  const Preference of_trl = preference;
  if (swift.task == SwiftTask::dpo || (swift.task == SwiftTask::kto && swift.habits.kto_is_its_own)) {
    preference = swift.habits.dpo;
    preference.kind = of_trl.kind;
    preference.reference = of_trl.reference;
  }
  preference.passes_apart = false;
}

}  // namespace

void read_swift_trainer(Reader& reader, const SwiftJob& swift) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  TrainerHabits trainer = trainer_habits(reader.out.stack, job.architecture.type);
  trainer.batch_size = 1;
  trainer.checkpointing = true;
  trainer.config_sets_cache = false;
  trainer.checkpointing_enables_input_gradients = true;
  if (swift.habits.picks_checkpoint_kind) {
    const bool is_sharded =
        settings.is_on("deepspeed") || !settings.below("deepspeed").empty() || settings.is_on("fsdp");
    trainer.reentrant = job.parallelism.ranks == 1 || is_sharded;
  }
  job.code = trainer.code;
  if (settings.word("experts_impl").value_or("grouped_mm") != "grouped_mm")
    reader.leave_out(settings.named("experts_impl"));
  read_swift_loading(reader, swift, trainer);
  read_checkpoint(reader, trainer);
  read_swift_attention(reader, trainer);
  read_swift_tuning(reader, swift, trainer);
  add_trainer_defaults(reader, swift);
  spread_over_own_cards(reader);
  open_sharding_configs(reader);
  read_training_arguments(reader, trainer, false);
  read_own_optimizer(reader);
  read_cuda_setup(reader, trainer);
  read_swift_split(reader, swift.habits);
  const bool balances = settings.number("router_aux_loss_coef").value_or(0) > 0 && job.architecture.experts.count > 0;
  if (balances) job.loss.balancing = trainer.balancing;
  if (settings.flag("vit_gradient_checkpointing") == false && job.architecture.vision &&
      !settings.flag("freeze_vit").value_or(true)) {
    reader.leave_out(settings.named("vit_gradient_checkpointing"));
  }

  if (swift.generates()) {
    read_swift_grpo(reader, swift);
  } else {
    if (swift.task == SwiftTask::next_token) read_swift_loss(reader);
    if (job.architecture.scores > 0) job.loss = {.shifts_logits = false};
    if (swift.task == SwiftTask::embedding) job.loss = {.pooling = Loss::Pooling::hidden_states};
    if (swift.task == SwiftTask::ranks_by_words) job.loss = {.pooling = Loss::Pooling::two_words};
    if (swift.compares_rows()) read_swift_preference(reader, swift);
    read_swift_rows(reader, swift, false);
  }
  check_swift_trainer(reader, swift);
}

}  // namespace willfit
