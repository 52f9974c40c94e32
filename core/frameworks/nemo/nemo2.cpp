// NeMo 2's llm.pretrain: which of its objects has the last word on each of Megatron-Core's fields.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/nemo/nemo.h"

namespace willfit {
namespace {

constexpr std::string_view optimizer_fields =
    "use_distributed_optimizer use_precision_aware_optimizer main_params_dtype exp_avg_dtype exp_avg_sq_dtype "
    "optimizer_cpu_offload optimizer_offload_fraction";

constexpr std::string_view harmless_in_model =
    "autocast_dtype bf16 fp16 init_method* kv_channels layernorm_* max_position_embeddings moe_aux_* "
    "moe_permute_fusion "
    "moe_router_* params_dtype persist_layer_norm pipeline_dtype rotary_* scale_factor seq_length tp_comm_*";
constexpr std::string_view harmless_in_strategy =
    "ckpt_* ddp.align_* ddp.average_* ddp.bucket_size ddp.check_* ddp.data_parallel_sharding_strategy "
    "ddp.grad_reduce_in_fp32 ddp.overlap_* ddp.use_distributed_optimizer find_unused_parameters "
    "gradient_as_bucket_view "
    "pipeline_dtype progress_interval restore_config save_ckpt_format setup_optimizers use_te_rng_tracker";
constexpr std::string_view harmless_elsewhere =
    "constant_steps data.dataset_root data.num_dataset_builder_threads data.seed data.tokenizer* dir fn "
    "gradient_clip_val log_every_n_steps max_lr min_lr model.tokenizer* name optim.adam_* optim.clip_grad "
    "optim.config.adam_* optim.config.bf16 optim.config.clip_grad optim.config.fp16 optim.config.lr "
    "optim.config.main_grads_dtype optim.config.min_lr optim.config.overlap_* optim.config.params_dtype "
    "optim.config.weight_decay optim.constant_steps "
    "optim.m* optim.precision optim.warmup_steps pipeline_parallelism_type tokenizer* v verbose warmup_steps y yes "
    "log.* resume.* model.optim.* optim.config.log_* optim.config.barrier_*";

bool is_visible(const Settings& settings, const std::string& key) {
  const Settings::Setting* setting = settings.peek(key);
  return setting && setting->known && !setting->value.is_null();
}

void refuse_other_jobs(Reader& reader) {
  Settings& settings = reader.settings;
  reader.refuse_methods("peft model_transform model.model_transform trainer.strategy.fsdp");
  if (const std::string strategy = settings.spelling("trainer.strategy._target_"); strategy != "MegatronStrategy") {
    throw NotModelled("of NeMo 2, only training with MegatronStrategy is modelled",
                      settings.named("trainer.strategy trainer").where);
  }
}

// The strategy and the precision plugin overwrite what the other objects say, also with their defaults.
void report_overwritten(Reader& reader, const std::string& loser, const std::string& winner, std::string_view usual) {
  Settings& settings = reader.settings;
  if (!is_visible(settings, loser) || settings.named(loser).where.empty()) return;
  const std::string counts = settings.has(winner) ? lower(settings.spelling(winner)) : std::string(usual);
  if (lower(settings.spelling(loser)) == counts || (counts.empty() && !settings.is_on(loser)) ||
      (counts.empty() && settings.spelling(loser) == "1")) {
    return;
  }
  reader.ignore(settings.named(loser), text("NeMo overwrites it with {}.", winner), "Set that one.");
}

void read_precision(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string key = "trainer.plugins.precision";
  if (!settings.has(key)) return;
  const std::string precision = settings.loose_choice(key, "bf16 bf16-mixed 16 16-mixed fp16 fp16-mixed 32 fp32");
  derive(settings, "bf16", precision.starts_with("bf16"), key);
  derive(settings, "fp16", precision.starts_with("16") || precision.starts_with("fp16"), key);
  report_overwritten(reader, "trainer.strategy.ddp.grad_reduce_in_fp32", "trainer.plugins.grad_reduce_in_fp32", "true");
  report_overwritten(reader, "model.config.fp8", "trainer.plugins.fp8", "");
  settings.translate("fp8_param", settings.named("trainer.plugins.fp8_param_gather trainer.plugins.fp8_params").name);
  read_below(settings, "trainer.plugins.", "grad_reduce_in_fp32 fp8");
}

// Of the keywords of get_nmt_tokenizer, AutoTokenizer and SentencePieceTokenizer.
std::optional<Tokenizer> find_tokenizer(Settings& settings, const std::string& prefix) {
  if (!settings.peek(prefix) && settings.below(prefix).empty()) return std::nullopt;
  if (const auto* given = settings.peek(prefix); given && given->known) return std::nullopt;  // None, or "data"
  for (const char* keyword : {".tokenizer_model", ".model_path", ".model_name", ".pretrained_model_name"}) {
    const std::string key = prefix + keyword;
    if (is_visible(settings, key)) return Tokenizer{settings.named(key), settings.spelling(key)};
  }
  return Tokenizer{settings.named(prefix)};
}

void read_vocabulary(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string key = "model.config.vocab_size";
  if (settings.has(key) || settings.has("vocab_size")) {  // which is not padded
    derive(settings, "make_vocab_size_divisible_by", 1, key);
    settings.skip("model.config.make_vocab_size_divisible_by");
    return;
  }
  const bool uses_datas = settings.spelling("_target_").find("pretrain") != std::string::npos;
  std::optional<Tokenizer> tokenizer;
  for (const std::string& prefix :
       split(uses_datas ? "data.tokenizer" : "tokenizer model.tokenizer data.tokenizer", " ")) {
    if (!tokenizer) tokenizer = find_tokenizer(settings, prefix);
  }
  if (!tokenizer && uses_datas && reader.request.model.empty()) {
    reader.assume(
        text("The data module has no tokenizer, so NeMo takes GPT-2's, with 50,257 tokens, whatever the "
             "model. For the model's own vocabulary: --set {}=N.",
             key));
    tokenizer = {.name = "GPT2BPETokenizer"};
  }
  Tokenizer chosen = tokenizer.value_or(Tokenizer());
  chosen.hint = settings.spelling("model.config._target_");
  derive(settings, "vocab_size", find_vocabulary(reader, chosen, key), "data.tokenizer");
}

void read_data(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string module = settings.spelling("data._target_");
  const bool has_indices = module == "PreTrainingDataModule";
  if (has_indices) add_defaults(settings, "data.", "split='900,50,50'");
  MegatronData data = describe_data(reader, "trainer.", "data.", "data.paths");
  data.mock = !has_indices;
  if (!has_indices && module != "MockDataModule") {
    reader.out.unmodelled.push_back(text("the data that {} holds in RAM", module));
  }
  data.split = settings.spelling("data.split");
  data.split_setting = settings.named("data.split");
  constexpr std::array names{"data.num_train_samples", "data.num_val_samples", "data.num_test_samples"};
  for (size_t i = 0; i < names.size(); ++i) {
    if (const auto samples = settings.count(names[i], 0, 1LL << 50)) data.samples[i] = samples;
  }
  data.creates_attention_mask = settings.flag("data.create_attention_mask").value_or(false);
  data.persistent = settings.flag("data.persistent_workers").value_or(false);
  data.pins = settings.flag("data.pin_memory").value_or(true);
  read_start_method(settings, data, "fork");
  read_megatron_data(reader, data);
}

}  // namespace

void read_nemo2(Reader& reader) {
  Settings& settings = reader.settings;
  refuse_other_jobs(reader);
  read_precision(reader);
  read_vocabulary(reader);
  spell_expert_layers(settings, "model.config.moe_layer_freq");
  for (const std::string& field : split(parallel_fields, " ")) {
    report_overwritten(reader, "model.config." + field, "trainer.strategy." + field, "");
  }
  read_below(settings, "data.", "seq_length micro_batch_size global_batch_size create_attention_mask");
  read_below(settings, "trainer.callbacks.", "");
  read_below(settings, "trainer.strategy.", parallel_fields);
  read_below(settings, "optim.config.", optimizer_fields);
  read_below(settings, "trainer.strategy.ddp.", "grad_reduce_in_fp32");
  settings.translate("max_position_embeddings", "model.config.seq_length");
  read_below(settings, "model.config.", model_fields);

  megatron::Options options = read_megatron(reader);
  options.saves = settings.flag("trainer.enable_checkpointing").value_or(true);
  use_megatron(reader, options);
  read_data(reader);
  check_nodes(reader, "trainer.");

  skip_below(settings, "model.config.", harmless_in_model);
  skip_below(settings, "trainer.strategy.", harmless_in_strategy);
  skip_below(settings, "", harmless_elsewhere);
  for (const Settings::Setting& setting : settings.unused()) {
    const bool is_lightnings = setting.name.starts_with("trainer.") && !setting.name.starts_with("trainer.strategy.");
    if (is_lightnings || setting.name.ends_with("_target_")) settings.skip(setting.name);
  }
}

}  // namespace willfit
