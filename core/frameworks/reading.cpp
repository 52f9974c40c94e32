#include "frameworks/reading.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/ranks.h"
#include "frameworks/server.h"
#include "frameworks/trainer.h"

namespace willfit {
namespace {

bool is_config_path(const std::string& word) {
  return word.find('=') == std::string::npos &&
         (word.ends_with(".json") || word.ends_with(".yaml") || word.ends_with(".yml"));
}

// A DeepSpeed or Accelerate config is known by its keys. It stands in for the one that the job names.
std::string_view prefix_of(const Document& document) {
  if (document.content.find("zero_optimization")) return "deepspeed";
  return document.content.find("distributed_type") ? "accelerate" : "";
}

void add_side_file(Settings& settings, const Document& document) {
  const std::string prefix(prefix_of(document));
  settings.add_beneath(prefix, document);
  const std::string key = prefix == "deepspeed" ? prefix : "accelerate.config_file";
  if (settings.has(key)) settings.drop_value(key);
}

// Weakest first: the files, a config that the command names, the command, then --set.
Settings gather_settings(const Request& request, const Command& command, Sources& sources, Reading& reading) {
  Settings settings;
  std::vector<Document> side_files;
  for (const std::string& path : request.files) {
    const auto document = sources.document(path);
    if (!document) throw BadInput("there is no such file", path);
    if (prefix_of(*document).empty()) {
      settings.add(*document);
    } else {
      side_files.push_back(*document);
    }
  }
  std::vector<std::string> configs;
  std::ranges::copy_if(command.program, std::back_inserter(configs), is_config_path);
  for (const Value::Entry& flag : command.flags) {
    if (const auto* path = flag.value.get<std::string>(); path && flag.key == "config") configs.push_back(*path);
  }
  for (const std::string& path : configs) {
    if (const auto document = sources.document(path)) {
      settings.add(*document);
    } else if (request.files.empty()) {
      reading.assumptions.push_back(text("{} is not here, so it was taken to set nothing.", path));
    }
  }

  add_command(settings, command, sources);
  for (const std::string& word : command.program) {  // LLaMA-Factory's overrides
    const size_t equals = word.find('=');
    if (equals != std::string::npos) settings.add(word.substr(0, equals), word.substr(equals + 1), "the command");
  }
  for (const Value::Entry& change : request.set) {
    if (change.value.is_null()) {
      settings.forbid(change.key);
    } else {
      settings.add(change.key, change.value, "--set");
    }
  }
  for (const Document& document : side_files) add_side_file(settings, document);
  return settings;
}

bool launches_itself(const Framework& framework, const Command& command) {
  if (&framework == &transformers_generate) return false;
  return command.program.empty() || has_word(framework.commands, file_name(command.program.front()));
}

void add_usual_ideas(Reader& reader) {
  const std::string& batch_size = reader.out.names.batch_size.name;
  if (reader.job.batch_size > 1 && !reader.job.grpo)
    reader.out.ideas.push_back({batch_size + ": 1", {{batch_size, 1}}});
}

void note_versions(Reading& reading) {
  std::vector<std::string> installed;
  std::vector<std::string> assumed;
  for (const Stack::Package& package : reading.stack.packages) {
    if (package.from == Stack::From::option) continue;
    (package.assumed() ? assumed : installed).push_back(text("{} {}", package.name, package.version.str()));
  }
  auto& assumptions = reading.assumptions;
  if (!installed.empty()) {
    assumptions.push_back(join(installed, ", ") + ", as installed here. Training elsewhere? Use --with.");
  }
  if (!assumed.empty()) {
    const bool newest = std::ranges::count(reading.stack.packages, Stack::From::newest, &Stack::Package::from) > 0;
    assumptions.push_back(text("{}: {}. Defaults and losses change between releases, so name yours with --with.",
                               newest ? "The newest known releases" : "Releases of the same time",
                               join(assumed, ", ")));
  }
  assumptions.insert(assumptions.end(), reading.stack.notes.begin(), reading.stack.notes.end());
}

void drop_unused_packages(Reading& reading) {
  std::erase_if(reading.stack.packages, [&](const Stack::Package& package) {
    if (reading.server) return !has_word(reading.server->packages(), package.name);
    const OptimizerKind optimizer = reading.job.optimizer.kind;
    if (package.name == "trl")
      return !has_word("trl unsloth", reading.framework) && !reading.job.preference && !reading.job.grpo;
    if (package.name == "vllm") return !reading.job.grpo || !reading.job.grpo->engine;
    if (package.name == "accelerate") return !reading.job.trains && reading.job.generation;
    if (package.name == "deepspeed") return !reading.job.parallelism.as<Zero>();
    if (package.name == "peft") return !reading.job.lora;
    return package.name == "bitsandbytes" && !reading.job.loading.quantization && !uses_bitsandbytes(optimizer);
  });
}

}  // namespace

Reading read_job(const Request& request, Sources& sources) {
  if (request.files.empty() && request.command.empty() && request.framework.empty() && request.model.empty()) {
    throw BadInput("there is no job to check. Give its config file, or its launch command after --");
  }
  Reading reading;
  const Command command = parse_command(request.command);
  Settings settings = gather_settings(request, command, sources, reading);
  const Framework& framework = identify_framework(request, command, settings);
  reading.framework = framework.name;

  Reader reader(request, sources, settings, reading);
  const Hardware hardware = resolve_hardware(request, sources);
  reading.host_ram = hardware.host_ram;
  read_ranks(reader, command, hardware, launches_itself(framework, command));
  reading.stack = resolve_stack(request, sources, framework.name);
  framework.read(reader, command);
  reader.stop_if_missing();
  if (!reading.server) add_usual_ideas(reader);
  list_leftovers(reader, framework.harmless);

  drop_unused_packages(reading);
  note_versions(reading);
  reading.assumptions.insert(reading.assumptions.end(), hardware.assumptions.begin(), hardware.assumptions.end());
  if (reading.gpu.in_use > 0 && request.in_use.empty() && hardware.is_this_machine) {
    reader.assume(
        text("The {} in use on the card now stay in use. If not, add --in-use 0.", format_bytes(reading.gpu.in_use)));
  }

  if (hardware.shm > 0) reading.unmodelled.emplace_back("/dev/shm");
  return reading;
}

}  // namespace willfit
