#include "frameworks/reading.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/compilation.h"
#include "frameworks/frameworks.h"
#include "frameworks/gathering.h"
#include "frameworks/loaders.h"
#include "frameworks/model_support.h"
#include "frameworks/moves.h"
#include "frameworks/ranks.h"
#include "frameworks/recurrence.h"
#include "frameworks/server.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/with_data.h"
#include "loops/turn_engine.h"

namespace willfit {
namespace {

bool launches_itself(const Framework& framework, const Command& command) {
  if (&framework == &transformers_generate) return false;
  if (command.program.empty()) return true;
  const std::string program = file_name(command.program.front());
  return has_word(framework.commands, program.ends_with(".py") ? "python" : program);  // as `uv run` starts it
}

void add_usual_ideas(Reader& reader) {
  const std::string& batch_size = reader.out.names.batch_size.name;
  if (reader.job.batch_size > 1 && !reader.job.grpo)
    reader.out.ideas.push_back({batch_size + ": 1", {{batch_size, 1}}});
}

void note_versions(Reading& reading) {
  std::vector<std::string> installed;
  std::vector<std::string> assumed;
  std::vector<std::string> pinned;
  for (const Stack::Package& package : reading.stack.packages) {
    if (package.from == Stack::From::option) continue;
    auto& known = package.from == Stack::From::script ? pinned : installed;
    (package.assumed() ? assumed : known).push_back(text("{} {}", package.name, package.version.str()));
  }
  auto& assumptions = reading.assumptions;
  if (!pinned.empty()) assumptions.push_back(join(pinned, ", ") + ", as the script installs. For others, use --with.");
  if (!installed.empty()) {
    assumptions.push_back(join(installed, ", ") + ", as installed here. Running elsewhere? Use --with.");
  }
  if (!assumed.empty()) {
    const bool newest = std::ranges::count(reading.stack.packages, Stack::From::newest, &Stack::Package::from) > 0;
    assumptions.push_back(text("{}: {}. Defaults and {} change between releases, so name yours with --with.",
                               newest ? "The newest known releases" : "Releases of the same time", join(assumed, ", "),
                               reading.server ? "sizes" : "losses"));
  }
  assumptions.insert(assumptions.end(), reading.stack.notes.begin(), reading.stack.notes.end());
}

bool is_used(std::string_view package, const Reading& reading) {
  const Job& job = reading.job;
  if (reading.server) return has_word(reading.server->packages(), package);
  if (job.recipe) return package == reading.framework || package == "torch";
  if (has_word("nemo megatron-lm", reading.framework)) {
    return has_word("nemo-toolkit megatron-core transformer-engine torch", package);
  }
  if (has_word("megatron-core transformer-engine", package)) return job.megatron != nullptr;
  if (package == "trl")
    return !job.policy && (has_word("trl unsloth", reading.framework) || job.preference || job.grpo);
  if (has_word("vllm sglang", package)) {
    const auto engine = engine_share_of(job);
    return engine && lower(engine->engine) == package;
  }
  if (package == "accelerate") return job.trains || !job.generation;
  if (package == "deepspeed") return job.parallelism.as<Zero>() != nullptr;
  if (package == "peft") return job.lora.has_value();
  return package != "bitsandbytes" || job.loading.quantization || uses_bitsandbytes(job.optimizer.kind);
}

void drop_unused_packages(Reading& reading) {
  Stack& stack = reading.stack;
  for (const Stack::Package& package : std::exchange(stack.packages, {})) {
    (is_used(package.name, reading) ? stack.packages : stack.unused).push_back(package);
  }
}

Reading read_once(const Request& request, Sources& sources, const AfterReading& then) {
  if (request.files.empty() && request.command.empty() && request.framework.empty() && request.model.empty()) {
    throw BadInput("there is no job to check. Give its config file, or its launch command after --");
  }
  Reading reading;
  JobFiles files(sources);
  Surroundings surroundings(request, sources, files);
  Gathered gathered = gather_job(surroundings);
  const Command& command = gathered.command;
  Settings& settings = gathered.settings;
  reading.assumptions = surroundings.assumptions;
  const Framework& framework = identify_framework(request, command, settings);
  reading.framework = framework.name;

  Reader reader(request, sources, files, settings, reading);
  reader.loading = gathered.loading;
  const Hardware hardware = resolve_hardware(request, sources, surroundings.allocation);
  if (hardware.gpus.front().has_metal && !has_word("llama.cpp ollama", framework.name)) {
    throw NotModelled("on a Mac, only llama.cpp and Ollama are modelled. Give their command, or a GGUF with --model",
                      "--gpus");
  }
  reading.host_ram = hardware.host_ram;
  reading.shm = hardware.shm;
  reading.shm_where = hardware.shm_where;
  reading.job.loaders.file_cache = hardware.file_cache;
  reading.stack = resolve_stack(request, sources, framework.name, surroundings.installs);
  try {
    if (framework.prepare) framework.prepare(reader, command);
    read_ranks(reader, command, hardware, launches_itself(framework, command));
    framework.read(reader, command);
  } catch (const Error&) {
    if (!settings.wanted().empty()) reader.stop_if_missing();  // the error may come of a value that is not known
    throw;
  }
  reader.stop_if_missing();
  if (!reading.server && !reading.job.recipe) {
    check_model_release(reader);
    read_recurrence(reader);
  }
  check_packed_job(reader);
  note_compilation(reader);
  complete_loaders(reader);
  if (!reading.server) add_usual_ideas(reader);
  list_leftovers(reader, framework.harmless);
  if (then) then(reader, command);

  for (const Settings::Setting& setting : settings.all()) {
    if (setting.known) reading.settings.push_back({setting.name, setting.value});
  }
  drop_unused_packages(reading);
  note_versions(reading);
  reading.assumptions.insert(reading.assumptions.end(), hardware.assumptions.begin(), hardware.assumptions.end());
  if (reading.gpu.in_use > 0 && request.in_use.empty() && hardware.is_this_machine) {
    reader.assume(
        text("The {} in use on the card now stay in use. If not, add --in-use 0.", format_bytes(reading.gpu.in_use)));
  }
  return reading;
}

}  // namespace

Reading read_job(const Request& request, Sources& sources) { return read_job(request, sources, {}); }

Reading read_job(const Request& request, Sources& sources, const AfterReading& then) {
  const ReadOnce read = [&](const Request& own, const AfterReading& after) { return read_once(own, sources, after); };
  return request.data.empty() ? read(request, then) : read_with_data(request, sources, read, then);
}

}  // namespace willfit
