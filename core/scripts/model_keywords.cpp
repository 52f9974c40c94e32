// How a script loads its model and what it does to it, with transformers and PEFT or with Unsloth.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/config.h"
#include "models/packing.h"
#include "scripts/keywords.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

using Call = Keywords::Call;
using python::call_behind;
using python::Datum;
using python::Field;
using python::Object;

void put_quantization(Keywords& keywords, const Field& given) {
  if (given.value.is_none()) return;
  const Call* config = call_behind(given.value);
  // These say how to load a checkpoint that comes quantised.
  if (config &&
      has_word("AwqConfig CompressedTensorsConfig FineGrainedFP8Config GPTQConfig Mxfp4Config", config->last())) {
    keywords.put("quantization_config", Datum(config->last()), given.written);
    keywords.put_all(*config, "bits desc_act disable_exllama group_size use_exllama");
    return;
  }
  if (config && config->last().ends_with("Config") && config->last() != "BitsAndBytesConfig") {
    throw NotModelled(text("{} is not modelled yet", config->last()), given.written ? given.written->where() : "");
  }
  const bool is_seen = config && config->last() == "BitsAndBytesConfig";
  if (is_seen) keywords.put_all(*config);
  if (!is_seen || config->is_open) keywords.put_unknown("load_in_4bit", given.written);
}

// The keywords of `from_pretrained`, also where a trainer or a pipeline passes them on.
void put_loading(Keywords& keywords, const python::Contents& call) {
  keywords.put_all(call, "config model_name pretrained_model_name_or_path quantization_config use_flash_attention_2");
  if (const Field* config = call.field("quantization_config")) put_quantization(keywords, *config);
  if (const Field* old = call.field("use_flash_attention_2"); old && truth_of(old->value) != false) {
    keywords.put("attn_implementation", truth_of(old->value) ? Datum("flash_attention_2") : Datum(), old->written);
  }
  if (call.is_open) keywords.put_unknown(call.field("dtype") ? "load_in_4bit" : "torch_dtype load_in_4bit", call.node);
}

void put_loading_of(Keywords& keywords, const Call* call, std::string_view keyword) {
  const Field* given = call ? call->field(keyword) : nullptr;
  if (!given || !given->written || given->value.is_none()) return;
  const Object* dict = as(Object::Kind::dict, given->value);
  put_loading(keywords, dict ? python::Contents(*dict) : python::Contents{.is_open = true, .node = given->written});
}

void put_casts(Keywords& keywords) {
  const std::string key = keywords.settings.peek("dtype") ? "dtype" : "torch_dtype";
  for (const Call* cast : keywords.calls.on_model("to half bfloat16 float")) {
    if (!load_behind(cast->parent) || cast->name.find(".*.") != std::string::npos) continue;
    Datum dtype(cast->last() == "half" ? "float16" : (cast->last() == "float" ? "float32" : "bfloat16"));
    if (cast->last() == "to") dtype = cast->argument(cast->items.size() > 1 ? 1 : 0, "dtype").value_or(Datum());
    if (!has_word("'float16' 'bfloat16' 'float32'", value_of(dtype).value_or(Value()).quoted())) continue;
    keywords.put(key, keywords.calls.is_certain(*cast) ? dtype : Datum(), cast->node);
    keywords.surroundings.assume(text("The cast at {} counts as loading in that dtype.", cast->node->where()));
  }
}

// One that is merged before the job leaves nothing behind.
const Call* load_of_adapter(const JobCalls& calls) {
  auto loaded = calls.on_model("from_pretrained");
  std::erase_if(loaded, [](const Call* call) { return !call->owner().starts_with("PeftModel"); });
  return !loaded.empty() && calls.on_model("merge_and_unload").empty() ? loaded.back() : nullptr;
}

void put_adapters(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  const auto wraps = calls.on_model("get_peft_model add_adapter");
  const Field* passed = calls.trains() && calls.job ? calls.job->field("peft_config") : nullptr;
  const Call* saved = load_of_adapter(calls);
  if (!calls.named("get_peft_config").empty() && !calls.named("ModelConfig").empty()) return;  // TRL's flags decide
  const Call* config = nullptr;
  const Syntax* place = nullptr;
  std::string own = "get_peft_model";
  if (passed && !passed->value.is_none()) {
    own = "peft_config";
    keywords.put(own, Datum::of(truth_of(passed->value)), place = passed->written);
    config = call_behind(passed->value);
  } else if (!wraps.empty()) {
    const Call& wrap = *wraps.back();
    keywords.put_presence(own, wrap);
    config = call_behind(wrap.argument(wrap.last() == "add_adapter" ? 0 : 1, "peft_config").value_or(Datum()));
    place = wrap.node;
  } else if (saved) {
    keywords.put_argument("adapter_name_or_path", *saved, 1, "model_id");
    if (!calls.trains()) return;
    keywords.put_presence(own, *saved);
    place = saved->node;
  } else {
    return;
  }

  if (const auto made = calls.named("LoraConfig"); !config && !made.empty()) config = made.back();
  if (config && config->last().ends_with("Config") && config->last() != "LoraConfig") {
    throw NotModelled(text("{} is not modelled yet", config->last()), place ? place->where() : "");
  }
  keywords.settings.remove("use_lora");
  const bool is_seen = config && config->last() == "LoraConfig";
  if (is_seen) keywords.put_all(*config);
  if (!is_seen || config->is_open) keywords.put_unknown("r target_modules", place);
  keywords.put_default("r", 8);
  keywords.put_default("lora_dropout", 0);
  keywords.translate("use_peft", own);
  keywords.translate("lora_r", "r");
  for (const std::string name : {"target_modules", "target_parameters", "modules_to_save"})
    keywords.translate("lora_" + name, name);
}

bool may_be_on(const Settings& settings, std::string_view key) {
  const Settings::Setting* setting = settings.peek(key);
  return setting && (!setting->known || settings.is_on(key));
}

// By bitsandbytes or GPTQ, in the script or in the checkpoint.
bool may_be_quantized(Keywords& keywords) {
  const Settings& settings = keywords.settings;
  if (may_be_on(settings, "load_in_4bit") || may_be_on(settings, "load_in_8bit")) return true;
  const Settings::Setting* given = settings.peek("model_name_or_path");
  std::string name = keywords.surroundings.request.model;
  if (name.empty() && given && given->value.get<std::string>()) name = *given->value.get<std::string>();
  if (name.empty()) return false;
  const Document config = find_model(name, given ? given->where : "", keywords.surroundings.sources).config;
  const auto packing = read_packing(ModelConfig(config.content, config.name));
  return packing && has_word("bitsandbytes gptq", packing->method);
}

void put_checkpointing(Keywords& keywords) {
  Settings& settings = keywords.settings;
  const Settings::Setting* asked = settings.peek("gradient_checkpointing");
  const bool trainer_turns_it_on = asked && asked->known && settings.is_on("gradient_checkpointing");
  const Call* last = nullptr;
  for (const Call* call : keywords.calls.on_model("gradient_checkpointing_enable gradient_checkpointing_disable "
                                                  "prepare_model_for_kbit_training prepare_model_for_int8_training")) {
    const bool prepares = call->last().starts_with("prepare");
    if (prepares) keywords.put_presence("prepare_model_for_kbit_training", *call);
    if (!prepares || truth_of(call->argument(1, "use_gradient_checkpointing").value_or(Datum(true))) != false)
      last = call;
  }
  keywords.put_default("prepare_model_for_kbit_training", false);
  if (!last || last->last().ends_with("disable") || trainer_turns_it_on) return;

  const bool prepares = last->last().starts_with("prepare");
  // PEFT turns it on only for a quantised model.
  if (prepares && !may_be_quantized(keywords)) return;
  const std::string own = prepares ? "use_gradient_checkpointing" : "gradient_checkpointing_enable";
  keywords.put_presence(own, *last);
  if (prepares) keywords.put_argument(own, *last, 1, own);
  // Off in the arguments, under either name, leaves the model as the call made it.
  if (!may_be_on(settings, "activation_checkpointing")) settings.remove("activation_checkpointing");
  settings.remove("gradient_checkpointing_kwargs");
  keywords.put_argument("gradient_checkpointing_kwargs", *last, prepares ? 2 : 0, "gradient_checkpointing_kwargs");
  keywords.translate("gradient_checkpointing", own);
}

// As a list of NAME=true and NAME=false, or as a bare `true` if one of the changes cannot be followed.
void put_requires_grad(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  Value::List changes;
  const Syntax* place = nullptr;
  const auto wraps = calls.on_model("get_peft_model add_adapter");
  for (const Call* call : calls.on_model("requires_grad= requires_grad_")) {
    auto path = python::path_in_model(*call, 1);
    const auto value = truth_of(call->argument(0, "requires_grad").value_or(Datum(true)));
    const bool is_of_bare_model = call->parent == calls.load && (wraps.empty() || call->serial < wraps.front()->serial);
    if (!path || !value || !calls.is_certain(*call) || !is_of_bare_model) {
      keywords.put("requires_grad", Datum(true), call->node);
      return;
    }
    const bool is_parameter = path->ends_with('*') || path->ends_with("weight") || path->ends_with("bias");
    if (!is_parameter && call->last().ends_with('=')) continue;  // on a module it is only a new attribute
    if (path->ends_with('*')) path->resize(std::max<size_t>(path->size(), 2) - 2);
    changes.emplace_back(text("{}={}", path->empty() ? "all" : *path, *value));
    if (!place) place = call->node;
  }
  if (!place) return;
  keywords.settings.add_written("requires_grad", changes,
                                {.where = place->where(), .origin = Provenance::Origin::expression});
}

void put_code_changes(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  for (const Call* setter : calls.on_model("use_cache=")) keywords.put_all(*setter);
  // A generating script's cache is the keyword of `generate`.
  if (!calls.trains()) return;
  for (const Call* call : calls.all) {
    if (call->last().find("apply_liger_kernel") != std::string_view::npos) {
      keywords.put_presence("use_liger_kernel", *call);
      keywords.put_all(*call, "model model_type", "liger_kernel_config.");
    }
  }
  if (calls.loader.starts_with("AutoLigerKernel")) keywords.put_presence("use_liger_kernel", *calls.load);
  for (const Call* call : calls.on_model("compile")) {
    const Call* model =
        call->package() == "torch" ? call_behind(call->argument(0, "model").value_or(Datum())) : call->parent;
    if (!load_behind(model)) continue;
    keywords.put_presence("torch_compile", *call);
    keywords.put_all(*call, "model fullgraph dynamic", "torch_compile_");
  }
  put_requires_grad(keywords);
  for (const Call* call : calls.on_model("merge_and_unload", true))
    keywords.put("merge_and_unload", Datum(true), call->node);
}

}  // namespace

void put_transformers_model(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  Settings& settings = keywords.settings;
  const bool is_pipeline = calls.job && calls.job->last() == "pipeline";
  if (calls.load && calls.load->last() == "from_config") {
    const Call* config = call_behind(calls.load->argument(0, "config").value_or(Datum()));
    keywords.put("config_name", {}, calls.load->node);
    if (config) keywords.put_argument("config_name", *config, 0, "pretrained_model_name_or_path");
  } else if (calls.load) {
    keywords.put_argument("model_name_or_path", *calls.load, 0, "pretrained_model_name_or_path");
  } else if (calls.job) {
    keywords.put_argument("model_name_or_path", *calls.job, is_pipeline ? 1 : 0, "model");
  }
  if (calls.load) {
    put_loading(keywords, *calls.load);
  } else {
    put_loading_of(keywords, is_pipeline ? calls.job : calls.arguments,
                   is_pipeline ? "model_kwargs" : "model_init_kwargs");
    if (const Field* config = calls.job ? calls.job->field("quantization_config") : nullptr)
      put_quantization(keywords, *config);
    if (!is_pipeline) put_loading_of(keywords, calls.job, "model_init_kwargs");
  }
  keywords.put_default("bnb_4bit_compute_dtype", "float32");
  keywords.put_default("bnb_4bit_quant_storage", "uint8");
  if (settings.peek("dtype") && settings.peek("dtype")->known && settings.is_null("dtype")) settings.remove("dtype");
  put_casts(keywords);
  put_adapters(keywords);
  if (calls.trains()) put_checkpointing(keywords);
  put_code_changes(keywords);
}

void put_unsloth_model(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  const Call& load = *calls.load;
  keywords.put_all(load, "max_seq_length quantization_config auto_model");
  keywords.put_argument("model_name", load, 0, "model_name");
  keywords.put_argument("from_pretrained.max_seq_length", load, 1, "max_seq_length");
  if (const Field* config = load.field("quantization_config")) put_quantization(keywords, *config);
  if (load.is_open) keywords.put_unknown("load_in_4bit", load.node);
  if (const Object* head = load.get("auto_model").object()) keywords.put("auto_model", Datum(head->last()), load.node);
  for (const Call* wrap : calls.on_model("get_peft_model")) {
    keywords.put_presence("get_peft_model", *wrap);
    keywords.put_all(*wrap, "model max_seq_length");
    keywords.put_argument("r", *wrap, 1, "r");
  }
  if (calls.on_model("get_peft_model").empty()) put_requires_grad(keywords);
  // A save that may or may not happen is counted.
  for (const Call* save : calls.on_model("save_pretrained_merged push_to_hub_merged", true)) {
    if (keywords.settings.peek("save_method") && spelling_of(save->get("save_method")) == "lora") continue;
    keywords.put("save_method", Datum("merged_16bit"), save->node);
    keywords.put_argument("save_method", *save, 2, "save_method");
  }
  for (const Call* save : calls.on_model("save_pretrained_gguf push_to_hub_gguf", true))
    keywords.put("save_gguf", Datum(true), save->node);
  for (const Call* collator : calls.named("UnslothVisionDataCollator"))
    keywords.put_presence("vision_collator", *collator);
}

void put_processor(Keywords& keywords) {
  for (const Call* call : keywords.calls.all) {
    if (!call->owner().ends_with("Processor") && !call->last().ends_with("_pixels=")) continue;
    for (const Field& field : call->fields) {
      if (has_word("min_pixels max_pixels", field.name) && field.written)
        keywords.put(field.name, field.value, field.written);
    }
  }
}

}  // namespace willfit
