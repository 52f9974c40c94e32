// The keywords of the call that runs a script's job: a trainer, `generate` or an engine.
#include <algorithm>

#include "base/text.h"
#include "scripts/keywords.h"

namespace willfit {
namespace {

using Call = Keywords::Call;
using python::call_behind;
using python::Datum;
using python::Field;

// A trainer's keywords that hold objects.
constexpr std::string_view trainer_objects =
    "args callbacks compute_metrics data_collator eval_dataset formatting_func model model_init model_init_kwargs "
    "optimizer_cls_and_kwargs optimizers peft_config preprocess_logits_for_metrics processing_class "
    "quantization_config ref_model "
    "reward_funcs reward_processing_classes tokenizer train_dataset";
constexpr std::string_view length_names =
    "max_length block_size max_seq_length model_max_length max_seq_len seq_length cutoff_len context_length max_len";

// Of the calls that cut rows to a length before the job starts, the longest length.
const Field* tokenizer_cap(const JobCalls& calls) {
  const Field* cap = nullptr;
  for (const Call* call : calls.all) {
    const Field* length = call->field("max_length");
    const bool cuts = call->field("truncation") && truth_of(call->get("truncation")) != false;
    if (!length || !cuts || length->value.is_none() || !calls.is_before_job(*call)) continue;
    if (!cap || length->value.integer().value_or(INT64_MAX) > cap->value.integer().value_or(INT64_MAX)) cap = length;
  }
  return cap;
}

// Of a pair that starts with an optimizer or its class: "torchao.AdamW8bit", or `true` for one that cannot be seen.
Datum optimizer_class(const Datum& pair) {
  const python::Object* items = as(python::Object::Kind::list, pair);
  const python::Object* made = items && !items->items.empty() ? items->items.front().object() : nullptr;
  if (!made || made->name.empty()) return Datum(true);
  const bool is_fused = made->field("fused") && truth_of(made->get("fused")) == true;
  return Datum(text("{}.{}{}", made->package(), is_fused ? "Fused" : "", made->last()));
}

void put_callbacks(Keywords& keywords, const Call& trainer) {
  for (const std::string name : {"compute_metrics", "preprocess_logits_for_metrics"}) {
    if (const Field* given = trainer.field(name)) keywords.put(name, Datum::of(truth_of(given->value)), given->written);
    keywords.put_default(name, false);
  }
  const Field* reference = trainer.field("ref_model");
  if (reference && truth_of(reference->value) == true) {
    keywords.put("ref_model", Datum(true), reference->written);
    keywords.translate("force_use_ref_model", "ref_model");
    keywords.settings.skip("ref_model");
  }
  for (const char* keyword : {"optimizers", "optimizer_cls_and_kwargs"}) {
    const Field* own = trainer.field(keyword);
    if (own && !own->value.is_none()) keywords.put("optimizers", optimizer_class(own->value), own->written);
  }
  // No reader takes these, so they are listed as not modelled.
  for (const std::string method : {"compute_loss", "training_step", "create_optimizer"}) {
    const python::Object* own = trainer.base ? trainer.base->parent->get(method).object() : nullptr;
    if (own) keywords.put(method, Datum(true), own->node);
  }
}

void put_collator(Keywords& keywords, const Call& trainer) {
  const Call* collator = call_behind(trainer.get("data_collator"));
  const Field* multiple = collator ? collator->field("pad_to_multiple_of") : nullptr;
  if (multiple && !multiple->value.is_none()) keywords.put(multiple->name, multiple->value, multiple->written);
  if (collator && collator->last() == "DataCollatorWithFlattening") keywords.put_presence("padding_free", *collator);
}

void put_sampling(Keywords& keywords, const python::Contents& call) {
  if (const Call* config = call_behind(call.get("generation_config"))) keywords.put_all(*config);
  keywords.put_all(call,
                   "attention_mask generation_config input_ids inputs logits_processor model model_kwargs "
                   "processor quantization_config stopping_criteria streamer tokenizer");
}

void put_exllama(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  if (const Call* config = call_behind(calls.job->argument(0, "config").value_or(Datum()))) {
    keywords.put_all(*config);
    keywords.put_argument("model_dir", *config, 0, "model_dir");
  }
  for (const Call* cache : calls.all) {
    if (!cache->last().starts_with("ExLlamaV2Cache")) continue;
    keywords.put("cache", Datum(cache->last()), cache->node);
    keywords.put_all(*cache, cache->get("max_seq_len").integer() == -1 ? "lazy model max_seq_len" : "lazy model");
  }
}

}  // namespace

void put_trainer(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  const Call* config = calls.arguments;
  const bool is_seen = config && (config->last().ends_with("Config") || config->last().ends_with("Arguments"));
  if (is_seen) keywords.put_all(*config, "model_init_kwargs vllm_sampling_params");
  const Field* given = calls.job ? calls.job->field("args") : nullptr;
  const bool is_hidden = given ? !given->value.is_none() : calls.job && calls.job->is_open;
  if (is_seen ? config->is_open : is_hidden) {
    keywords.put_unknown("per_device_train_batch_size gradient_checkpointing bf16 optim",
                         is_seen ? config->node : calls.job->node);
  }
  // TRL's own configs turn these on.
  if (is_seen && config->last() == "TrainingArguments" && !calls.is_unsloth()) {
    keywords.put_default("bf16", false);
    keywords.put_default("gradient_checkpointing", false);
  }
  if (!calls.job) return;

  python::Contents own = *calls.job;
  std::erase_if(own.fields, [](const Field& field) { return field.value.is_none(); });  // leaves the config's in force
  keywords.put_all(own, trainer_objects);
  put_callbacks(keywords, *calls.job);
  put_collator(keywords, *calls.job);
  for (const Call* call : calls.named("train evaluate")) {
    if (call->parent != calls.job) continue;
    if (call->last() == "evaluate") keywords.put("evaluate", Datum(true), call->node);
    const Datum resumes = call->argument(0, "resume_from_checkpoint").value_or(Datum());
    if (call->last() == "train" && calls.is_certain(*call) && truth_of(resumes) == true)
      keywords.put("resume_from_checkpoint", resumes, call->node);
  }
}

void put_row_length(Keywords& keywords, const python::Contents& variables) {
  const JobCalls& calls = keywords.calls;
  const Field* cap = tokenizer_cap(calls);
  if (calls.entry != "Trainer") {
    if (cap && cap->value.integer()) keywords.put("tokenizer.max_length", cap->value, cap->written);
    keywords.settings.skip("tokenizer.max_length");
    return;
  }
  for (const Call* call : calls.named("from_pretrained")) {
    if (!cap && call->owner().find("Tokenizer") != std::string_view::npos) cap = call->field("model_max_length");
  }
  if (cap) {
    keywords.put(cap->name, cap->value, cap->written);
    return;
  }
  for (const std::string& name : split(length_names, " ")) {
    const auto found = std::ranges::find_if(variables.fields, [&](const Field& field) {
      return lower(field.name) == name && field.value.integer() > 0 && field.written;
    });
    if (found == variables.fields.end()) continue;
    keywords.put(name, found->value, found->written);
    if (has_word("cutoff_len context_length max_len", name)) keywords.translate("max_length", name);
    keywords.surroundings.assume(text("{} ({}) is the length of a row.", found->name, found->written->where()));
    return;
  }
}

void put_generation(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  for (const Call* setter : calls.all) {
    if (setter->owner() == "generation_config" && calls.is_before_job(*setter)) keywords.put_all(*setter);
  }
  if (!calls.job) return;
  put_sampling(keywords, *calls.job);
  for (const Call* use : calls.named("__call__")) {
    if (use->parent == calls.job) put_sampling(keywords, *use);
    // The tokenizer's last list of prompts is the batch.
    const python::Object* prompts = as(python::Object::Kind::list, use->argument(0, "text").value_or(Datum()));
    const bool is_tokenizer = use->parent && use->parent->last() == "from_pretrained";
    if (prompts && is_tokenizer && !prompts->is_open && !prompts->items.empty() && calls.is_before_job(*use)) {
      keywords.put("batch_size", Datum(std::ssize(prompts->items)), use->node);
    }
  }
}

void put_engine(Keywords& keywords) {
  const JobCalls& calls = keywords.calls;
  const Call& engine = *calls.job;
  if (calls.entry == "ExLlamaV2") {
    put_exllama(keywords);
    return;
  }
  keywords.put_all(engine);
  const bool is_from_hub = engine.last() == "from_pretrained";
  const std::string first = calls.entry == "LLM" ? "model" : (is_from_hub ? "repo_id" : "model_path");
  keywords.put_argument(first, engine, 0, first);
  if (is_from_hub) keywords.put_argument("filename", engine, 1, "filename");
  if (engine.is_open && calls.entry == "Engine") {
    keywords.put_unknown("mem_fraction_static tp_size", engine.node);
  } else if (engine.is_open) {
    keywords.put_unknown(calls.entry == "LLM" ? "max_model_len gpu_memory_utilization" : "n_ctx n_gpu_layers",
                         engine.node);
  }
  for (const Call* sampling : calls.named("SamplingParams")) {
    for (const Field& field : sampling->fields) {
      if (has_word("prompt_logprobs max_tokens n", field.name))
        keywords.put("sampling_params." + field.name, field.value, field.written);
    }
  }
}

}  // namespace willfit
