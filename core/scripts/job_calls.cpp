#include "scripts/job_calls.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"

namespace willfit {
namespace {

using Call = JobCalls::Call;
using python::call_behind;
using python::Datum;

constexpr std::array methods{"SFT", "DPO", "KTO", "ORPO", "CPO", "Reward", "GRPO"};

// Also where its import was left out.
bool is_from(const Call& call, std::string_view packages) {
  return has_word(packages, call.package()) || std::isupper(static_cast<unsigned char>(call.name[0]));
}

bool is_load(const Call& call) {
  const std::string_view owner = call.owner();
  if (!has_word("from_pretrained from_config", call.last()) || owner.starts_with("Peft")) return false;
  return owner.ends_with("Model") || (owner.find("For") != std::string_view::npos && !owner.ends_with("Config"));
}

// The entry that a class ending in `suffix` stands for.
std::string entry_of(const Call& call, std::string_view suffix) {
  const std::string_view name = call.last();
  if (!name.ends_with(suffix)) return {};
  const std::string_view stem = name.substr(0, name.size() - suffix.size());
  const bool is_libraries = is_from(call, "transformers trl unsloth");
  if (suffix == "Trainer" && is_libraries && has_word("Trainer UnslothTrainer", name)) {
    return stem.empty() ? "Trainer" : "SFTTrainer";
  }
  for (const std::string_view method : methods) {
    if (stem == method || (!is_libraries && stem.ends_with(method))) return text("{}Trainer", method);
  }
  return {};
}

int64_t new_tokens(const Call* call) {
  return call->get("max_new_tokens").integer().value_or(call->get("max_length").integer().value_or(0));
}

}  // namespace

const Call* load_behind(const Call* model) {
  while (model && !is_load(*model)) {
    const bool wraps = has_word("get_peft_model for_inference for_training compile prepare", model->last()) ||
                       model->owner().starts_with("PeftModel") || model->last().ends_with("Trainer");
    const Call* inner = wraps ? call_behind(model->argument(0, "model").value_or(Datum())) : model->parent;
    if (inner && inner->serial >= model->serial) return nullptr;
    model = inner;
  }
  return model;
}

JobCalls::JobCalls(const std::vector<Call*>& calls, Surroundings& surroundings) : all(calls) {
  find_trainer(surroundings);
  if (entry.empty()) find_inference();
  if (entry.empty() || trains() || entry == "generate") find_load();
}

std::vector<const Call*> JobCalls::named(std::string_view names) const {
  std::vector<const Call*> found;
  for (const Call* call : all) {
    if (has_word(names, call->last())) found.push_back(call);
  }
  return found;
}

std::vector<const Call*> JobCalls::on_model(std::string_view names, bool is_after) const {
  std::vector<const Call*> found = named(names);
  std::erase_if(found, [&](const Call* call) {
    const Call* given = call->parent ? call->parent : call_behind(call->argument(0, "model").value_or(Datum()));
    const Call* its = load_behind(given);
    // A load that is not listed was merged with the one of another branch.
    const bool is_another = its && load && its != load && std::ranges::count(all, its) > 0;
    return is_another || (job && is_before_job(*call) == is_after);
  });
  return found;
}

void JobCalls::find_trainer(Surroundings& surroundings) {
  std::vector<const Call*> trainers;
  for (const Call* call : all) {
    if (!entry_of(*call, "Trainer").empty()) trainers.push_back(call);
    const bool is_others =
        call->last().ends_with("Trainer") && !call->last().starts_with("Patch") && entry_of(*call, "Trainer").empty();
    if (is_others || (call->last() == "backward" && !foreign)) foreign = call;
  }
  const auto runs = named("train");
  const auto is_idle = [&](const Call* trainer) { return std::ranges::count(runs, trainer, &Call::parent) == 0; };
  if (!std::ranges::all_of(trainers, is_idle)) std::erase_if(trainers, is_idle);
  if (!trainers.empty()) {
    job = trainers.back();
    entry = entry_of(*job, "Trainer");
    arguments = call_behind(job->get("args"));
    for (const Datum& given : job->items) {
      const Call* call = call_behind(given);
      if (call && (call->last().ends_with("Config") || call->last().ends_with("Arguments"))) arguments = call;
    }
    foreign = nullptr;
  } else if (!foreign) {
    find_lone_config();
  }
  if (trainers.size() > 1 && job->node) {
    surroundings.assume(text("The script has {} trainers. This is the last, the {} at {}.", trainers.size(), entry,
                             job->node->where()));
  }
}

// A fragment may stop before its trainer.
void JobCalls::find_lone_config() {
  for (const Call* call : all) {
    const std::string found = call->last() == "TrainingArguments" ? "Trainer" : entry_of(*call, "Config");
    if (found.empty() || !call->node) continue;
    entry = found;
    arguments = call;
  }
}

void JobCalls::find_inference() {
  if (foreign) return;
  const auto pick = [&](std::string_view found, const Call* call) {
    if (!entry.empty()) return;
    entry = found;
    job = call;
  };
  for (const Call* call : all) {
    const std::string_view name = call->last();
    if (has_word("LLM EngineArgs AsyncEngineArgs", name) && is_from(*call, "vllm")) pick("LLM", call);
    if (has_word("Engine Runtime ServerArgs", name) && call->package() == "sglang") pick("Engine", call);
    if ((name == "Llama" || call->owner() == "Llama") && is_from(*call, "llama_cpp")) pick("Llama", call);
    if (name == "ExLlamaV2") pick("ExLlamaV2", call);
  }
  for (const Call* call : named("pipeline")) {
    const auto task = spelling_of(call->argument(0, "task").value_or(Datum("text-generation")));
    if (is_from(*call, "transformers pipeline") && has_word("text-generation image-text-to-text", task.value_or("?"))) {
      pick("generate", call);
    }
  }
  const auto calls = named("generate");
  const bool loads = std::ranges::any_of(all, [](const Call* call) { return is_load(*call); });
  if (!calls.empty() && loads) pick("generate", *std::ranges::max_element(calls, {}, new_tokens));
}

void JobCalls::find_load() {
  const Datum given = job ? job->argument(trains() ? 0 : 1, "model").value_or(Datum()) : Datum();
  if (job && job->last() != "generate" && given.string()) return;
  if (job) load = load_behind(job->last() == "generate" ? job->parent : call_behind(given));
  if (!load) {
    const Call* reference = job ? load_behind(call_behind(job->get("ref_model"))) : nullptr;
    for (const Call* call : all) {
      if (is_load(*call) && is_before_job(*call) && call != reference && (job || !load)) load = call;
    }
  }
  if (load) loader = load->owner();
}

}  // namespace willfit
