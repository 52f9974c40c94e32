#include "frameworks/frameworks.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/gguf_lookup.h"
#include "frameworks/slips.h"
#include "frameworks/trl/trl.h"

namespace willfit {
namespace {

constexpr std::array frameworks{
#define WILLFIT_FRAMEWORK(framework, offer) &(framework),
#include "frameworks/frameworks.def"
#undef WILLFIT_FRAMEWORK
};

// Jobs that share Trainer's flags or files and run something else. They must not get a reader's answer.
struct Foreign {
  std::string_view name;
  std::string_view words;  // in the program's or the script's name
  std::string_view keys;   // any of these settings
};

constexpr std::array foreign_jobs{
    Foreign{"Megatron or NeMo", "megatron nemo",
            "tensor_model_parallel_size num_attention_heads model.tensor_model_parallel_size"},
    Foreign{"Unsloth", "unsloth", "use_unsloth"},
    Foreign{"a method other than GRPO that generates", "ppo rloo gkd online nash xpo", "num_ppo_epochs rloo_k"},
    Foreign{"training other than of a causal language model",
            "mlm glue ner qa classification summarization translation seq2seq", "task_name"},
};

void refuse_foreign(const std::string& program, const Settings& settings) {
  const auto words = split(lower(program), " _-.");
  for (const Foreign& job : foreign_jobs) {
    const bool by_name = std::ranges::any_of(words, [&](const std::string& word) { return has_word(job.words, word); });
    const Named key = settings.named(job.keys);
    if (by_name) {
      throw NotModelled(text("'{}' looks like {}, which is not modelled yet", program, job.name), "the command");
    }
    if (settings.is_on(key.name)) {
      throw NotModelled(text("{} belongs to {}, which is not modelled yet", key.name, job.name), key.where);
    }
  }
}

std::string framework_names() {
  std::vector<std::string> names(frameworks.size());
  std::ranges::transform(frameworks, names.begin(), &Framework::name);
  return join(names, ", ");
}

const Framework& framework_named(const std::string& name) {
  for (const Framework* framework : frameworks) {
    if (framework->name == lower(name)) return *framework;
  }
  refuse_foreign(name, {});
  throw BadInput(text("'{}' is not a framework: choose {}", name, framework_names()), "--framework");
}

[[noreturn]] void refuse_unknown(const Command& command, const std::string& script, const Settings& settings) {
  if (!command.entry.empty() || !command.loader.empty()) {
    throw NotModelled(
        text("a script with {} is not modelled yet", join(split(command.loader + " " + command.entry, " "), " and ")),
        script);
  }
  if (command.program.empty()) {
    const std::string slips = misspellings_of({"model_name_or_path", "base_model"}, settings);
    throw BadInput(text("{} files do not show their framework. Add the launch command, or --framework {}",
                        slips.empty() ? "the" : slips + "The", framework_names()));
  }
  throw NotModelled(text("'{}' is not modelled yet. willfit reads {}", join(command.program, " "), framework_names()),
                    "the command");
}

}  // namespace

std::string file_name(const std::string& path) { return path.substr(path.find_last_of("/\\") + 1); }

std::string script_of(const Command& command) {
  const auto word = command.program.begin();
  const auto end = command.program.end();

  if (word == end) return {};
  std::string program = file_name(*word);
  if (program.ends_with(".py")) return program;
  if (!program.starts_with("python")) return {};
  const auto script = std::find_if(word + 1, end, [](const std::string& next) { return !next.starts_with('-'); });
  return script == end ? std::string() : file_name(*script);
}

const Framework& identify_framework(const Request& request, const Command& command, const Settings& settings) {
  if (!request.framework.empty()) return framework_named(request.framework);
  if (names_gguf(request.model) && request.files.empty() && command.program.empty()) return llama_cpp;
  if (request.files.empty() && request.command.empty()) return transformers_generate;
  const std::string script = script_of(command);
  const std::string program = command.program.empty() ? "" : file_name(command.program.front());
  if (has_word("mpirun mpiexec", program)) {
    throw NotModelled(text("{} is not read yet. Start the command at what it runs, and give --nodes", program),
                      "the command");
  }
  const std::string tool = program == "trl" ? join(command.program, " ") : program;
  const bool is_read = !command.entry.empty() || !command.loader.empty();
  // Their programs' names would pass for foreign ones.
  for (const Framework* framework : {&torchtune, &torchtitan, &verl, &openrlhf, &nemo_rl, &ms_swift}) {
    if (framework->recognises(command, script, settings)) return *framework;
  }
  if (!is_read && is_trl_ppo(command, settings)) return trl;
  if (settings.has("finetuning_type") && settings.has("tensor_model_parallel_size")) return llama_factory;
  if (nemo.recognises(command, script, settings)) return nemo;
  if (!is_read && megatron_lm.recognises(command, script, settings)) return megatron_lm;
  if (!is_read) refuse_foreign(script.empty() ? tool : script, settings);
  for (const Framework* framework : frameworks) {
    if (framework->recognises(command, script, settings)) return *framework;
  }
  refuse_unknown(command, script, settings);
}

}  // namespace willfit
