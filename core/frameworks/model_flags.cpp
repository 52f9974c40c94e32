#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"
#include "models/config.h"
#include "models/packing.h"

namespace willfit {
namespace {

// Of `from_pretrained`.
constexpr std::array keyword_spans{SettingSpan{"dtype", "transformers", {4, 56}, today, "torch_dtype"}};

void read_quantization(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  const bool four = settings.flag("load_in_4bit").value_or(false);
  const bool eight = settings.flag("load_in_8bit").value_or(false);
  const bool twice =
      settings.flag(settings.named("use_bnb_nested_quant bnb_4bit_use_double_quant").name).value_or(false);
  settings.choice("bnb_4bit_quant_type", "nf4 fp4");

  reader.out.names.quantization = settings.named(eight ? "load_in_8bit" : "load_in_4bit");
  if (four && eight) {
    throw BadInput("load_in_4bit and load_in_8bit are both on: choose one", reader.out.names.quantization.where);
  }
  if (!four && !eight) return;

  Loading& loading = reader.job.loading;
  loading.quantization = habits.quantization;
  loading.quantization->bits = four ? 4 : 8;
  loading.quantization->double_quantization = twice;
  loading.quantization->skipped = settings.words("llm_int8_skip_modules");
  loading.place = Loading::Place::card;
}

void read_dtype(Reader& reader, const TrainerHabits& habits) {
  Loading& loading = reader.job.loading;
  const Named setting =
      reader.settings.named("model_init_kwargs.dtype model_init_kwargs.torch_dtype dtype torch_dtype");
  reader.out.names.dtype = setting.where.empty() ? Named{std::string(habits.dtype_key), {}} : setting;
  const std::string_view choices = "auto bfloat16 float16 float32";
  const auto given = reader.settings.choice(setting.name, choices);
  const auto& packing = reader.job.architecture.packing;
  // Before transformers 5 each quantiser has a default of its own.
  const bool is_quantized = loading.quantization || (packing && packing->method != "fp8");
  const bool is_bfloat16 =
      !given && packing && has_word("mxfp4 fbgemm_fp8", packing->method) && habits.quantized_dtype == "float16";
  const std::string name =
      is_bfloat16 ? "bfloat16" : given.value_or(std::string(is_quantized ? habits.quantized_dtype : habits.dtype));
  loading.dtype = floating_dtype(name).value_or(reader.job.architecture.checkpoint_dtype);

  // TRL computes in the dtype that was asked for. With none, bitsandbytes' own default is fp32.
  const auto compute = reader.settings.choice("bnb_4bit_compute_dtype", choices);
  if (loading.quantization && (given || compute)) {
    loading.quantization->compute_dtype = floating_dtype(compute.value_or(name)).value_or(loading.dtype);
  }
  const auto storage = reader.settings.word("bnb_4bit_quant_storage");
  if (loading.quantization && (storage || (given && habits.packs_as_dtype))) {
    loading.quantization->storage = storage ? floating_dtype(*storage).value_or(DType::uint8) : loading.dtype;
  }
}

void read_lora(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  Reading::Names& names = reader.out.names;
  names.lora = settings.named("use_peft use_lora");
  names.lora_dropout = settings.named("lora_dropout");
  names.lora_targets = settings.named("lora_target_modules");
  const Named rank = settings.named("lora_r lora_rank");
  // Only PEFT's own loaders make a saved adapter fp32.
  TrainerHabits loaded = habits;
  const bool widens =
      settings.flag("autocast_adapter_dtype").value_or(reader.loading != ModelLoading::by_flags || reader.job.trains);
  loaded.lora.adapters_in_float = habits.lora.adapters_in_float && widens;
  const bool has_own = settings.peek("adapter_name_or_path") == nullptr && settings.is_on(names.lora.name);
  if (!has_own && read_saved_adapter(reader, loaded, "adapter_name_or_path")) {
    for (const char* key : {"use_peft", "lora_r", "lora_target_modules"}) settings.skip(key);
    return;
  }
  Lora lora = loaded.lora;
  lora.rank = settings.count(rank.name, 1, 1 << 16).value_or(16);
  lora.dropout = settings.number("lora_dropout").value_or(0.05) > 0;
  const std::vector<std::string> targets = settings.words("lora_target_modules");
  lora.target_parameters = settings.words("lora_target_parameters");
  lora.modules_to_save = settings.words("lora_modules_to_save");
  if (!settings.flag(names.lora.name).value_or(false)) {
    const Named stray = settings.named("lora_r lora_rank lora_target_modules");
    if (!stray.where.empty()) {
      reader.out.ignored.push_back(
          {stray, text("{} does nothing without {}, so every weight is trained.", stray.name, names.lora.name),
           text("For LoRA, set {} to true.", names.lora.name)});
    }
    return;
  }

  lora.decomposes = settings.flag("use_dora").value_or(false);
  set_lora_targets(reader, habits, targets, lora);
  reader.job.lora = lora;
}

}  // namespace

void read_attention(Reader& reader, const TrainerHabits& habits) {
  Named& setting = reader.out.names.attention;
  setting = reader.settings.named("attn_implementation model_init_kwargs.attn_implementation");
  const std::string name = reader.settings.word(setting.name).value_or(std::string(habits.attention));
  AttentionKind& kind = reader.job.code.attention;
  if (name.starts_with("flash_attention_") ||
      (name.starts_with("kernels-community/") && name.find("flash-attn") != std::string::npos)) {
    kind = AttentionKind::flash;
    if (name != "flash_attention_2") reader.assume(text("{} keeps the same tensors as FlashAttention-2.", name));
  } else if (has_word("flex_attention xformers", name)) {
    kind = AttentionKind::flash;
    reader.assume(text("{} keeps the same tensors as FlashAttention-2.", name));
    reader.out.untraced_paths.push_back("attention " + name);
  } else if (name == "sage" || name.find('/') != std::string::npos) {
    throw NotModelled(text("the attention '{}' is not modelled yet", name), setting.where);
  } else {
    reader.settings.choice(setting.name, "eager sdpa flash_attention_2");
    kind = name == "eager" ? AttentionKind::eager : AttentionKind::sdpa;
  }
  if (name == "flash_attention_2" && !habits.code.has_flash) {
    reader.refuse(setting, text("FlashAttention-2 cannot run {}.", reader.job.architecture.type),
                  text("Use {}.", habits.attention));
  }
  const auto& vision = reader.job.architecture.vision;
  const bool hears = vision && !vision->idle_parts.empty();
  if (name == "sdpa" && !setting.where.empty() && hears && !habits.audio_tower_has_sdpa) {
    reader.refuse(setting, "This release of transformers refuses SDPA for the model's audio tower.",
                  "Remove the setting. The language model then takes SDPA by itself.");
  }
  if (kind == AttentionKind::sdpa && !habits.has_sdpa) {
    reader.out.refused.push_back(
        {setting, text("This release of transformers refuses SDPA for {}.", reader.job.architecture.type),
         habits.code.has_flash ? "Use eager or flash_attention_2." : "Use eager."});
  }
  if (habits.flash_needs_sinks) {
    reader.out.flash_name =
        reader.out.gpu.compute_capability == 90 ? "kernels-community/vllm-flash-attn3" : "flex_attention";
  }
}

void set_lora_targets(Reader& reader, const TrainerHabits& habits, std::vector<std::string> targets, Lora& lora) {
  const Named& setting = reader.out.names.lora_targets;
  if (targets == std::vector<std::string>{"all-linear"}) {
    lora.all_linear = true;
    if (!habits.odd_linear.empty()) {
      reader.refuse(setting,
                    text("all-linear wraps {}'s {}, and the first forward pass then fails.",
                         reader.job.architecture.type, habits.odd_linear),
                    text("List the modules by name, without {}.", habits.odd_linear));
    }
  } else if (targets.size() == 1 && targets.front().find_first_of("*+?|()[\\^$") != std::string::npos) {
    lora.paths = reader.modules_matching(targets.front(), setting, true);
    if (lora.paths.empty()) lora.targets = std::move(targets);  // for the message that nothing matches
  } else if (!targets.empty() || lora.all_linear || !lora.target_parameters.empty()) {
    lora.targets = std::move(targets);
  } else if (!reader.out.model.empty()) {
    if (habits.has_default_lora_targets) lora.targets = split(reader.job.architecture.lora_targets, " ");
    if (lora.targets.empty()) reader.need(setting.name, "ALL-LINEAR-OR-A-LIST");  // PEFT has no default either
  }
}

void read_model_flags(Reader& reader, const TrainerHabits& habits) {
  const bool is_scripts = reader.loading != ModelLoading::by_flags;
  if (is_scripts) reader.drop_unknown(keyword_spans);
  reader.job.code = habits.code;
  read_quantization(reader, habits);
  read_dtype(reader, habits);
  read_checkpoint(reader, habits);
  read_attention(reader, habits);
  read_lora(reader, habits);
  if (reader.job.trains) read_requires_grad(reader);
  if (is_scripts && reader.settings.flag("prepare_model_for_kbit_training").value_or(false)) {
    reader.job.loading.upcast = Upcast::all_unquantized;
    reader.job.loading.empties_cache_after_upcast = habits.upcast_empties_cache;
  }
}

}  // namespace willfit
