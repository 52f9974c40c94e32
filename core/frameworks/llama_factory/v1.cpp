// The v1 trainer: v1/config, v1/core/base_trainer.py and v1/plugins. Its settings are translated into the older ones.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/llama_factory/llama_factory.h"

namespace willfit {
namespace {

constexpr auto v1_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model_name_or_path", "model"},
    {"per_device_train_batch_size", "micro_batch_size"},
    {"finetuning_type", "peft_config.name"},
    {"lora_rank", "peft_config.r"},
    {"lora_dropout", "peft_config.lora_dropout"},
    {"lora_target", "peft_config.target_modules"},
    {"freeze_trainable_layers", "peft_config.freeze_trainable_layers"},
    {"freeze_trainable_modules", "peft_config.freeze_trainable_modules"},
    {"freeze_extra_modules", "peft_config.freeze_extra_modules"},
    {"quantization_bit", "quant_config.quantization_bit"},
    {"quantization_method", "quant_config.name"},
    {"double_quantization", "quant_config.double_quantization"},
    {"deepspeed", "dist_config.config_file"},
});

void translate_sharding(Settings& settings) {
  const Named setting = settings.named("dist_config.name");
  const std::string name = settings.word(setting.name).value_or("");
  if (name == "fsdp2") {
    settings.add("fsdp", true, setting.where);
    settings.set_default("fsdp_version", 2);
  } else if (!name.empty() && name != "deepspeed") {
    throw NotModelled(text("{} is not modelled yet", name), setting.where);
  }
}

void settle_fsdp(Reader& reader, Fsdp& fsdp) {
  Job& job = reader.job;
  fsdp.wrap = Fsdp::Wrap::layers;
  fsdp.wraps_embeddings = fsdp.wraps_head_alone = false;
  fsdp.wraps_adapters = job.lora.has_value();
  fsdp.reshards = fsdp.reshards_root = reader.settings.flag("dist_config.reshard_after_forward").value_or(true);
  fsdp.reduces_in_float = fsdp.reduces_every_micro_batch = true;
  fsdp.widens_trained = false;
  const std::string start = reader.settings.word("init_config.name").value_or("");
  job.loading.place = start == "init_on_rank0" ? Loading::Place::first_rank : Loading::Place::card;
  if (start == "init_on_meta") reader.leave_out(reader.settings.named("init_config.name"));
}

}  // namespace

bool is_factory_v1(const Settings& settings) { return settings.has("model") && !settings.has("model_name_or_path"); }

void translate_factory_v1(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  const std::string action = join(command.program, " ");
  const bool is_sft = has_word(action, "sft") || settings.spelling("train_dataset").find("dpo") == std::string::npos;
  if (!is_sft || has_word(action, "dpo") || has_word(action, "rm") || settings.has("peft_config.export_dir")) {
    throw NotModelled("of LLaMA-Factory's v1 trainer, only sft is modelled", settings.named("model").where);
  }
  const Value::Map defaults{{"peft_config.name", "full"}, {"micro_batch_size", 1},  {"bf16", true},
                            {"do_train", true},           {"optim", "adamw_torch"}, {"use_reentrant_gc", false}};
  for (const Value::Entry& entry : defaults) settings.set_default(entry.key, entry.value);
  for (const auto& [inner, own] : v1_names) settings.translate(inner, own);
  if (settings.spelling("peft_config.name") == "lora") settings.set_default("peft_config.lora_dropout", 0.05);
  settings.set_default("disable_gradient_checkpointing", settings.flag("enable_activation_checkpointing") == false);
  const std::string attention = settings.choice("flash_attn", "eager sdpa flash_attention_2").value_or("sdpa");
  settings.rewrite("flash_attn", attention == "sdpa" ? "sdpa" : attention == "eager" ? "disabled" : "fa2");
  if (settings.is_null("quant_config")) settings.remove("quant_config");
  translate_sharding(settings);
}

void settle_factory_v1(Reader& reader) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  if (auto* fsdp = std::get_if<Fsdp>(&job.parallelism.kind)) settle_fsdp(reader, *fsdp);
  job.autocast.reset();
  if (auto& packing = job.loading.quantization) packing->compute_dtype = packing->storage = DType::float16;
  job.loss.weighting = Loss::Weighting::given;
  const int64_t at_once = job.batch_size * job.parallelism.ranks;
  job.accumulation = std::max<int64_t>(settings.count("global_batch_size", 1, most_rows).value_or(1) / at_once, 1);
  // The dynamic ones have the same budget of tokens.
  const std::string batching =
      settings.loose_choice("batching_strategy", "normal padding_free dynamic_batching dynamic_padding_free");
  job.rows.packed = job.rows.flattened = batching.ends_with("padding_free");
  for (const std::string& name : split(settings.spelling("kernel_config.name"), ", ")) {
    const Named setting = settings.named("kernel_config.name");
    if (name == "liger_kernel") {
      use_liger(reader, setting, {.linear_cross_entropy = false});
    } else if (name != "auto") {  // which has kernels only for NPUs
      reader.leave_out(setting);
    }
  }
  if (settings.choice("optim_config.name", "muon")) job.optimizer = {.kind = OptimizerKind::muon};
  if (settings.count("cp_size", 1, most_rows) > 1) reader.leave_out(settings.named("cp_size"));
  reader.out.untraced_paths.emplace_back("LLaMA-Factory's v1 trainer");
}

}  // namespace willfit
