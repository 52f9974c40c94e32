#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer.h"

namespace willfit {
namespace {

void read_quantization(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  const bool four = settings.flag("load_in_4bit").value_or(false);
  const bool eight = settings.flag("load_in_8bit").value_or(false);
  const bool twice =
      settings.flag(settings.named("use_bnb_nested_quant bnb_4bit_use_double_quant").name).value_or(false);
  settings.choice("bnb_4bit_quant_type", "nf4 fp4");
  settings.skip("bnb_4bit_quant_storage");  // the same bytes under another dtype
  reader.out.names.quantization = settings.named(eight ? "load_in_8bit" : "load_in_4bit");
  if (four && eight) {
    throw BadInput("load_in_4bit and load_in_8bit are both on: choose one", reader.out.names.quantization.where);
  }
  if (!four && !eight) return;

  Loading& loading = reader.job.loading;
  loading.quantization = habits.quantization;
  loading.quantization->bits = four ? 4 : 8;
  loading.quantization->double_quantization = twice;
  loading.straight_to_card = true;
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

void read_dtype(Reader& reader, const TrainerHabits& habits) {
  Loading& loading = reader.job.loading;
  const Named setting =
      reader.settings.named("model_init_kwargs.dtype model_init_kwargs.torch_dtype dtype torch_dtype");
  reader.out.names.dtype = setting.where.empty() ? Named{std::string(habits.dtype_key), {}} : setting;
  const std::string_view choices = "auto bfloat16 float16 float32";
  const auto given = reader.settings.choice(setting.name, choices);
  const std::string name = given.value_or(std::string(loading.quantization ? habits.quantized_dtype : habits.dtype));
  loading.dtype = dtype_named(name).value_or(reader.job.architecture.checkpoint_dtype);

  // TRL computes in the dtype that was asked for. With none, bitsandbytes' own default is fp32.
  const auto compute = reader.settings.choice("bnb_4bit_compute_dtype", choices);
  if (loading.quantization && (given || compute)) {
    loading.quantization->compute_dtype = dtype_named(compute.value_or(name)).value_or(loading.dtype);
  }
}

void read_attention(Reader& reader, const TrainerHabits& habits) {
  Named& setting = reader.out.names.attention;
  setting = reader.settings.named("attn_implementation model_init_kwargs.attn_implementation");
  const std::string name = reader.settings.word(setting.name).value_or(std::string(habits.attention));
  AttentionKind& kind = reader.job.code.attention;
  if (name.starts_with("flash_attention_") ||
      (name.starts_with("kernels-community/") && name.find("flash-attn") != std::string::npos)) {
    kind = AttentionKind::flash;
    if (name != "flash_attention_2") reader.assume(text("{} keeps the same tensors as FlashAttention-2.", name));
  } else if (name == "flex_attention" || name.find('/') != std::string::npos) {
    throw NotModelled(text("the attention '{}' is not modelled yet", name), setting.where);
  } else {
    reader.settings.choice(setting.name, "eager sdpa flash_attention_2");
    kind = name == "eager" ? AttentionKind::eager : AttentionKind::sdpa;
  }
  if (kind == AttentionKind::sdpa && !habits.has_sdpa) {
    reader.out.refused.push_back(
        {setting, text("This release of transformers refuses SDPA for {}.", reader.job.architecture.type),
         "Use eager or flash_attention_2."});
  }
}

void read_lora(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  Reading::Names& names = reader.out.names;
  names.lora = settings.named("use_peft use_lora");
  names.lora_dropout = settings.named("lora_dropout");
  names.lora_targets = settings.named("lora_target_modules");
  const Named rank = settings.named("lora_r lora_rank");
  Lora lora = habits.lora;
  lora.rank = settings.count(rank.name, 1, 1 << 16).value_or(16);
  lora.dropout = settings.number("lora_dropout").value_or(0.05) > 0;
  lora.targets = settings.words("lora_target_modules");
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

  reader.refuse_methods("use_dora lora_target_parameters");
  for (const std::string& target : lora.targets) {
    if (target.find_first_of("*+?|()[\\^$") == std::string::npos) continue;
    throw NotModelled(text("regular expressions such as '{}' are not read yet. List the targets' names", target),
                      names.lora_targets.where);
  }
  lora.all_linear = lora.targets == std::vector<std::string>{"all-linear"};
  if (lora.all_linear) {
    lora.targets.clear();
  } else if (lora.targets.empty() && !reader.out.model.empty()) {
    if (habits.has_default_lora_targets) lora.targets = split(reader.job.architecture.lora_targets, " ");
    if (lora.targets.empty()) reader.need("lora_target_modules", "ALL-LINEAR-OR-A-LIST");  // PEFT has no default either
  }
  reader.job.lora = lora;
}

}  // namespace

void read_model_flags(Reader& reader, const TrainerHabits& habits) {
  reader.job.code = habits.code;
  read_quantization(reader, habits);
  read_dtype(reader, habits);
  read_attention(reader, habits);
  read_lora(reader, habits);

  Loading& loading = reader.job.loading;
  loading.warm_up = habits.warm_up;
  if (loading.warm_up && !loading.quantization) loading.warm_up->divisor = 1;
}

}  // namespace willfit
