#include "scripts/scripts.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "scripts/keywords.h"
#include "scripts/nemo_keywords.h"
#include "scripts/python/interpreter.h"

namespace willfit {
namespace {

std::string where_is(const python::Object& call) { return call.node ? call.node->where() : std::string(); }

ScriptCalls locate(const JobCalls& calls) {
  const auto place = [](const python::Object* call) {
    return call && call->node ? Provenance{.where = call->node->where(), .span = call->node->span} : Provenance();
  };
  const auto last = [&](std::string_view name) {
    const auto made = calls.named(name);
    return place(made.empty() ? nullptr : made.back());
  };
  // A config that a parser fills from the command takes no keywords.
  const bool is_built =
      calls.arguments && calls.arguments->node && !(*calls.arguments->node)["func"].text().starts_with("parse");
  return {.job = place(calls.job),
          .load = place(calls.load),
          .arguments = place(is_built ? calls.arguments : nullptr),
          .adapters = last(calls.is_unsloth() ? "get_peft_model" : "LoraConfig"),
          .quantization = last("BitsAndBytesConfig")};
}

void refuse_other_jobs(const JobCalls& calls) {
  if (calls.foreign) {
    const bool is_loop = calls.foreign->last() == "backward";
    throw NotModelled(is_loop ? "a training loop of the script's own is not modelled yet"
                              : text("{} is not modelled yet", calls.foreign->name),
                      where_is(*calls.foreign));
  }
  const std::string& loader = calls.loader;
  const bool scores = loader.ends_with("ForSequenceClassification") && calls.entry == "RewardTrainer";
  const auto is_its_end = [&](const std::string& end) { return loader.ends_with(end); };
  const bool predicts_tokens = std::ranges::any_of(
      split("CausalLM LMHeadModel ConditionalGeneration ImageTextToText Vision2Seq MultimodalLM", " "), is_its_end);
  if (!loader.empty() && !calls.is_unsloth() && !scores && !predicts_tokens) {
    throw NotModelled(text("a model loaded with {} is not modelled: it is no causal language model", loader),
                      where_is(*calls.load));
  }
}

// Unsloth's reader tells its job by the settings.
void complete_fragment(JobCalls& calls, Surroundings& surroundings) {
  if (calls.entry.empty() && calls.is_unsloth()) return;
  if (calls.entry.empty()) calls.entry = calls.named("get_peft_model").empty() ? "generate" : "Trainer";
  surroundings.assume(text("The script stops before its job, which is taken to be {}.", calls.entry));
}

bool parses_model_config(const JobCalls& calls) {
  return std::ranges::any_of(calls.named("ModelConfig"), [](const python::Object* config) {
    return config->package() == "trl" && (!config->node || config->base);
  });
}

// It takes TRL's ModelConfig from the command, and leaves quantisation and LoRA to TRL's helpers.
bool loads_as_trl_does(const JobCalls& calls) {
  return parses_model_config(calls) && calls.named("LoraConfig BitsAndBytesConfig").empty() &&
         (!calls.load || !calls.named("get_quantization_config").empty());
}

// A flag that only the script reads counts through the keywords that it reaches.
void drop_own_options(const python::Options& options, Settings& settings) {
  std::vector<std::string> keys = options.taken;
  for (const Settings::Setting& setting : settings.all()) {
    const auto holds = [&](const std::string& file) {
      return setting.where.starts_with(file + ":") || setting.where == file;
    };
    if (std::ranges::any_of(options.loaded, holds)) keys.push_back(setting.name);
  }
  for (const std::string& key : keys) {
    if (key != "max_eval_samples") settings.remove(key);
  }
}

ModelLoading put_job(Keywords& keywords, const python::Interpreter& interpreter) {
  const JobCalls& calls = keywords.calls;
  if (has_word("LLM Engine Llama ExLlamaV2", calls.entry)) {
    put_engine(keywords);
    return ModelLoading::by_script;
  }
  if (calls.trains()) {
    put_trainer(keywords);
    put_start_method(keywords);
  }
  if (calls.entry == "generate") put_generation(keywords);
  put_processor(keywords);
  python::Contents variables = interpreter.options().declared;
  variables.fields.insert(variables.fields.end(), interpreter.globals().fields.begin(),
                          interpreter.globals().fields.end());
  if (calls.is_unsloth()) {
    put_unsloth_model(keywords);
    return ModelLoading::by_script;
  }
  put_row_length(keywords, variables);
  if (loads_as_trl_does(calls)) {
    keywords.surroundings.assume(
        "The script takes TRL's ModelConfig, and loads its model from it as TRL's own scripts do.");
    return ModelLoading::by_flags;
  }
  if (parses_model_config(calls) && calls.load) {  // these flags count only where the script passes them on
    for (const char* key : {"dtype", "torch_dtype", "attn_implementation", "load_in_4bit", "load_in_8bit"}) {
      keywords.settings.remove(key);
    }
  }
  put_transformers_model(keywords);
  return calls.load || !calls.trains() ? ModelLoading::by_script : ModelLoading::by_trainer;
}

// Adds what every script's job has, then what `put` finds.
ScriptOutcome put_script(const python::Interpreter& interpreter, Keywords keywords,
                         const std::function<ModelLoading(Keywords&)>& put) {
  drop_own_options(interpreter.options(), keywords.settings);
  for (const python::Field& variable : interpreter.environment().fields) {
    if (variable.written) keywords.put("env." + variable.name, variable.value, variable.written);
  }
  ScriptOutcome outcome{.loading = put(keywords)};
  for (const python::Field& option : interpreter.options().declared.fields) outcome.options.push_back(option.name);
  return outcome;
}

std::optional<ScriptOutcome> read_nemo_script(const python::Interpreter& interpreter, Command& command,
                                              Settings& settings, Surroundings& surroundings) {
  const python::Object* job = find_nemo_job(interpreter.calls());
  if (!job) return std::nullopt;
  const JobCalls calls(interpreter.calls(), surroundings);
  return put_script(interpreter, {calls, settings, surroundings}, [&](Keywords& keywords) {
    command.entry = put_nemo_job(keywords, *job);
    return ModelLoading::by_script;
  });
}

}  // namespace

ScriptOutcome read_script(Launched& launched, Settings& settings, Surroundings& surroundings,
                          const std::function<Seat()>& seat) {
  Command& command = launched.command;
  python::Interpreter interpreter(surroundings, {launched.arguments, settings, !command.launcher.empty(), seat});
  interpreter.run_script(*launched.script);
  if (const JobCalls seen(interpreter.calls(), surroundings);
      !seen.job && !seen.foreign && interpreter.launches().empty() && !find_nemo_job(interpreter.calls())) {
    interpreter.run_uncalled();
  }
  if (auto outcome = read_nemo_script(interpreter, command, settings, surroundings)) return *outcome;
  JobCalls calls(interpreter.calls(), surroundings);
  const bool trains_elsewhere =
      !calls.trains() &&
      std::ranges::any_of(interpreter.launches(), [](const Launch& launch) { return rank_of(launch.words) > 2; });
  const bool shows_job = calls.job || calls.is_unsloth() || (launched.is_given && (calls.load || calls.arguments));
  if (trains_elsewhere || (!shows_job && !calls.foreign && !interpreter.launches().empty())) {
    return {.launches = interpreter.launches()};
  }
  const bool is_known_to_be_other =
      calls.foreign && (calls.foreign->last() == "backward" || has_word("transformers trl", calls.foreign->package()));
  if (!shows_job && !launched.is_given && !is_known_to_be_other) return {};
  refuse_other_jobs(calls);
  if (!shows_job) {
    if (!command.flags.empty()) return {};
    throw NotModelled("the script shows no job that is modelled: no trainer, engine or from_pretrained is called",
                      surroundings.script);
  }
  if (!calls.job) complete_fragment(calls, surroundings);

  ScriptOutcome outcome = put_script(interpreter, {calls, settings, surroundings},
                                     [&](Keywords& keywords) { return put_job(keywords, interpreter); });
  outcome.calls = locate(calls);
  command.entry = calls.entry;
  command.loader = outcome.loading == ModelLoading::by_flags ? "" : calls.loader;
  return outcome;
}

}  // namespace willfit
