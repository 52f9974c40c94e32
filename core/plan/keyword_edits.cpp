// Which call of a script takes a setting that the script does not have yet.
#include <algorithm>

#include "base/text.h"
#include "plan/edits.h"
#include "plan/trials.h"

namespace willfit {
namespace {

constexpr std::string_view of_loading = "attn_implementation device_map dtype torch_dtype";
constexpr std::string_view of_quantization =
    "bnb_4bit_compute_dtype bnb_4bit_quant_storage bnb_4bit_use_double_quant load_in_4bit load_in_8bit";
constexpr std::string_view of_adapters = "lora_dropout r target_modules";
constexpr std::string_view of_unsloths_loading =
    "dtype full_finetuning gpu_memory_utilization load_in_16bit load_in_4bit load_in_8bit max_lora_rank max_seq_length";
// These stand for lines of code.
constexpr std::string_view of_no_call = "batch_size get_peft_model max_pixels";

Value::Map keyword(const Provenance& call, const std::string& key, const Value& value) {
  if (call.span.end == 0) return edit_at("manual", "");
  const Value::Entry whole = nested({{key, value}}).get<Value::Map>()->front();
  return joined(edit_at("keyword", call.where, call.span), {{"name", whole.key}, {"content", whole.value}});
}

// A trainer that is given the model's name loads it with the keywords in its config.
Value::Map loading_keyword(const ScriptCalls& calls, const std::string& key, const Value& value) {
  if (calls.load.span.end > 0) return keyword(calls.load, key, value);
  if (calls.arguments.span.end > 0) return keyword(calls.arguments, "model_init_kwargs." + key, value);
  return keyword(calls.job, "model_kwargs." + key, value);
}

Value::Map new_quantization(const ScriptCalls& calls, const Value::Map& all) {
  Value::Map config{{"()", "transformers.BitsAndBytesConfig"}};
  std::ranges::copy_if(all, std::back_inserter(config),
                       [](const Value::Entry& change) { return has_word(of_quantization, change.key); });
  return loading_keyword(calls, "quantization_config", config);
}

// With the defaults of TRL's flags, which are what was simulated. Trainer itself takes no such config.
Value::Map new_adapters(const Gathered& job, const Value::Map& all) {
  if (job.command.entry == "Trainer") return edit_at("manual", "");
  Value::Map config{
      {"()", "peft.LoraConfig"}, {"r", 16}, {"lora_alpha", 32}, {"lora_dropout", 0.05}, {"task_type", "CAUSAL_LM"}};
  if (const Value changes(all); const Value* targets = changes.find("lora_target_modules")) {
    config.push_back({"target_modules", *targets});
  }
  return keyword(job.calls.job, "peft_config", config);
}

std::optional<Value::Map> model_keyword(const Gathered& job, const Value::Entry& change, const Value::Map& all) {
  const ScriptCalls& calls = job.calls;
  const std::string& key = change.key;
  if (job.command.loader.starts_with("Fast")) {
    if (has_word(of_unsloths_loading, key)) return keyword(calls.load, key, change.value);
    if (key == "use_gradient_checkpointing") {
      return keyword(calls.adapters.span.end > 0 ? calls.adapters : calls.load, key, change.value);
    }
  }
  if (has_word(of_adapters, key)) return keyword(calls.adapters, key, change.value);
  if (has_word("lora_target_modules use_peft", key)) return new_adapters(job, all);
  if (has_word(of_loading, key)) return loading_keyword(calls, key, change.value);
  if (!has_word(of_quantization, key)) return std::nullopt;
  return calls.quantization.span.end > 0 ? keyword(calls.quantization, key, change.value)
                                         : new_quantization(calls, all);
}

}  // namespace

std::optional<Value::Map> add_keyword(const Gathered& job, const Value::Entry& change, const Value::Map& all) {
  const std::string& entry = job.command.entry;
  if (entry.empty() && job.command.loader.empty()) return std::nullopt;
  if (has_word("LLM Llama", entry)) return keyword(job.calls.job, change.key, change.value);
  if (has_word(of_no_call, change.key) || entry == "ExLlamaV2") return edit_at("manual", "");
  if (job.loading != ModelLoading::by_flags) {
    if (auto edit = model_keyword(job, change, all)) return edit;
  }
  if (entry == "generate") return keyword(job.calls.job, change.key, change.value);
  // A config that is parsed from the command has no call.
  if (job.calls.arguments.span.end == 0) return std::nullopt;
  return keyword(job.calls.arguments, change.key, change.value);
}

}  // namespace willfit
