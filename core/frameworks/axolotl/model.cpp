// Axolotl's loaders/model.py and loaders/adapter.py.
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/axolotl/axolotl.h"
#include "models/packing.h"

namespace willfit {
namespace {

// utils/config: resolve_dtype. It leaves `bf16` and `fp16` as Trainer will get them.
void read_dtype(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string written = lower(settings.spelling("bf16"));
  const bool is_auto = written == "auto" || settings.named("bf16").where.empty();
  const bool has_bf16 = reader.out.gpu.compute_capability >= 80;
  const bool whole_bf16 = settings.flag("bfloat16").value_or(false);
  const bool bf16 = whole_bf16 || (is_auto ? has_bf16 : written == "full" || settings.flag("bf16").value_or(false));
  const bool fp16 = !bf16 && settings.flag("fp16").value_or(is_auto);
  const bool whole_fp16 = settings.flag("float16").value_or(false);
  const bool half = fp16 || whole_fp16 || settings.is_on("load_in_8bit");
  reader.job.loading.dtype = bf16 ? DType::bfloat16 : half ? DType::float16 : DType::float32;
  reader.out.names.dtype = settings.named("bf16");
  if (reader.out.names.dtype.where.empty()) reader.out.names.dtype.where = "Axolotl's default";
  settings.rewrite("bf16", bf16);
  settings.rewrite("fp16", fp16);
}

void read_attention_flags(Reader& reader, const TrainerHabits& trainer) {
  Settings& settings = reader.settings;
  const bool is_named = settings.has("attn_implementation");
  for (const auto& [flag, name] : {std::pair{"eager_attention", "eager"},
                                   {"sdp_attention", "sdpa"},
                                   {"xformers_attention", "xformers"},
                                   {"flash_attention", "flash_attention_2"},
                                   {"flex_attention", "flex_attention"}}) {
    if (settings.flag(flag).value_or(false) && !is_named)
      settings.add("attn_implementation", name, settings.named(flag).where);
  }
  read_attention(reader, trainer);
}

void read_quantization(Reader& reader, const AxolotlHabits& habits, const TrainerHabits& trainer,
                       std::string_view adapter) {
  Settings& settings = reader.settings;
  const bool four = settings.flag("load_in_4bit").value_or(false);
  const bool eight = settings.flag("load_in_8bit").value_or(false);
  const bool covers_experts = settings.flag("quantize_moe_experts").value_or(false);
  const Named setting = reader.out.names.quantization = settings.named(eight ? "load_in_8bit" : "load_in_4bit");
  if (adapter == "qlora" && (!four || eight)) {
    reader.refuse(reader.out.names.lora, "adapter: qlora needs load_in_4bit, and refuses load_in_8bit.",
                  "Set load_in_4bit to true.");
  }
  if (!four && !eight) return;

  Loading& loading = reader.job.loading;
  Quantization packing = trainer.quantization;
  packing.bits = eight ? 8 : 4;
  packing.covers_fused_experts = covers_experts;
  if (!eight && adapter == "lora") {
    reader.report({.code = "lora-not-qlora",
                   .severity = Severity::warning,
                   .settings = {reader.out.names.lora, setting},
                   .message = habits.quantizes_plain_lora
                                  ? "adapter: lora with load_in_4bit gives plain FP4, not NF4."
                                  : "From Axolotl 0.13, adapter: lora ignores load_in_4bit and loads 16-bit weights.",
                   .fix = "You probably want adapter: qlora."});
    if (!habits.quantizes_plain_lora) return;
  } else if (!eight) {
    packing.double_quantization = settings.flag("bnb_config_kwargs.bnb_4bit_use_double_quant").value_or(true);
    packing.compute_dtype = loading.dtype;
    packing.storage = DType::bfloat16;
  }
  loading.quantization = packing;
}

// With an adapter, Axolotl passes on the settings of a GPTQ or AWQ checkpoint in place of its own.
void read_stored_weights(Reader& reader, TrainerHabits trainer, bool has_adapter) {
  const auto& packing = reader.job.architecture.packing;
  if (reader.settings.flag("gptq").value_or(false) && !(packing && packing->method == "gptq") &&
      !reader.out.model.empty()) {
    reader.refuse(reader.settings.named("gptq"), "gptq is for a checkpoint that comes in GPTQ.",
                  "Name one, or remove it.");
  }
  trainer.drops_second_quantization = has_adapter && packing && has_word("gptq awq", packing->method);
  read_checkpoint(reader, trainer);
}

void read_lora(Reader& reader, const TrainerHabits& trainer, bool has_adapter) {
  Settings& settings = reader.settings;
  Reading::Names& names = reader.out.names;
  names.lora_dropout = settings.named("lora_dropout");
  names.lora_targets = settings.named("lora_target_modules");
  Lora lora = trainer.lora;
  lora.all_linear_covers_fused_experts = false;  // it lists the names of the Linear modules
  const auto rank = settings.count("lora_r", 1, 1 << 16);
  lora.dropout = settings.number("lora_dropout").value_or(0) > 0;
  lora.all_linear = settings.flag("lora_target_linear").value_or(false);
  lora.modules_to_save = settings.words("lora_modules_to_save");
  lora.target_parameters = settings.words("lora_target_parameters");
  for (std::string& name : lora.target_parameters) {  // with activation_offloading, names pass through its wrappers
    constexpr std::string_view wrapper = "_checkpoint_wrapped_module.";
    if (const size_t place = name.find(wrapper); place != std::string::npos) name.erase(place, wrapper.size());
  }
  const std::vector<std::string> targets = settings.words("lora_target_modules");
  settings.skip("lora_model_dir");
  if (!has_adapter) return;

  lora.starts_from_svd = settings.count("peft.loftq_config.loftq_bits", 0, 8).value_or(0) > 0;
  lora.decomposes = settings.flag("peft_use_dora").value_or(false);
  if (read_saved_adapter(reader, trainer, "lora_model_dir")) return;
  if (!rank) reader.need("lora_r", "RANK");
  lora.rank = rank.value_or(1);
  set_lora_targets(reader, trainer, targets, lora);
  reader.job.lora = lora;
}

void read_unfrozen(Reader& reader) {
  const Named setting = reader.settings.named("unfrozen_parameters");
  std::set<std::string> paths;
  const auto patterns = reader.settings.words(setting.name);
  for (const std::string& pattern : patterns) {
    // A range of rows such as [:32000] only masks gradients.
    const size_t range = pattern.ends_with(']') ? pattern.rfind('[') : std::string::npos;
    const bool has_range = range != std::string::npos && pattern.find(':', range) != std::string::npos;
    for (const std::string& path :
         reader.modules_matching(has_range ? pattern.substr(0, range) : pattern, setting, false)) {
      paths.insert(path);
    }
  }
  if (patterns.empty() || reader.out.model.empty()) return;
  if (paths.empty()) throw BadInput("unfrozen_parameters matches no parameter of this model", setting.where);
  reader.job.trained_paths.emplace(paths.begin(), paths.end());
}

}  // namespace

void read_axolotl_model(Reader& reader, const AxolotlHabits& habits, const TrainerHabits& trainer) {
  Settings& settings = reader.settings;
  reader.job.code = trainer.code;
  reader.job.loading.place = Loading::Place::card;
  reader.out.names.lora = settings.named("adapter");
  const std::string adapter = settings.word("adapter").value_or("");
  if (!adapter.empty() && !has_word("lora qlora", adapter)) {
    if (did_you_mean(adapter, {"lora", "qlora"}).empty() || adapter == "mixlora") {
      throw NotModelled(text("the adapter {} is not modelled yet", adapter), reader.out.names.lora.where);
    }
    settings.choice("adapter", "lora qlora");
  }
  read_dtype(reader);
  read_attention_flags(reader, trainer);
  read_quantization(reader, habits, trainer, adapter);
  read_stored_weights(reader, trainer, !adapter.empty());
  read_lora(reader, trainer, !adapter.empty());
  read_unfrozen(reader);
  reader.job.freezes_vision = settings.flag("freeze_mm_modules").value_or(false);
}

}  // namespace willfit
