#include "frameworks/reading.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/trainer.h"

namespace willfit {
namespace {

// Weakest first: the files, a config that the command names, the command, then --set.
Settings gather_settings(const Request& request, const Command& command, Sources& sources, Reading& reading) {
  Settings settings;
  for (const std::string& path : request.files) {
    const auto document = sources.document(path);
    if (!document) throw BadInput("there is no such file", path);
    settings.add(*document);
  }

  std::vector<std::string> configs;
  if (command.program.size() > 2 && command.program.back().ends_with(".json")) {
    configs.push_back(command.program.back());
  }
  for (const Value::Entry& flag : command.flags) {
    if (const auto* path = flag.value.get<std::string>(); path && flag.key == "config") configs.push_back(*path);
  }
  for (const std::string& path : configs) {
    if (const auto document = sources.document(path)) {
      settings.add(*document);
    } else {
      reading.assumptions.push_back(text("{} is not here, so it was taken to set nothing.", path));
    }
  }

  add_command(settings, command, sources);
  for (const Value::Entry& change : request.set) {
    if (change.value.is_null()) {
      settings.remove(change.key);
    } else {
      settings.add(change.key, change.value, "--set");
    }
  }
  return settings;
}

// The one card that the job runs on.
Gpu choose_gpu(const Hardware& hardware, Reader& reader) {
  const std::string name = "CUDA_VISIBLE_DEVICES";
  const bool applies = hardware.is_this_machine || reader.settings.has("env." + name);
  const auto visible = applies ? reader.variable(name) : std::nullopt;
  const auto ids = split(visible.value_or(""), ",");
  if (visible && ids.empty()) throw BadInput(name + " hides every GPU", reader.settings.named("env." + name).where);
  const int64_t on_node = visible ? std::ssize(ids) : std::ssize(hardware.gpus);
  const int64_t on_nodes = checked_product(on_node, hardware.nodes);
  const int64_t count = reader.settings.count("num_processes", 1, INT32_MAX).value_or(on_nodes);
  if (count > 1) {
    throw NotModelled(
        text("training on {} GPUs is not modelled yet. For one of them, put {}=0 before the command", count, name));
  }
  const double first = ids.empty() ? 0 : parse_number(ids.front()).value_or(0);
  return first >= 0 && first < static_cast<double>(hardware.gpus.size()) ? hardware.gpus[static_cast<size_t>(first)]
                                                                         : hardware.gpus.front();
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
    const OptimizerKind optimizer = reading.job.optimizer.kind;
    if (package.name == "trl") return reading.framework != trl_sft.name;
    if (package.name == "peft") return !reading.job.lora;
    return package.name == "bitsandbytes" && !reading.job.loading.quantization && !uses_bitsandbytes(optimizer);
  });
}

}  // namespace

Reading read_job(const Request& request, Sources& sources) {
  if (request.files.empty() && request.command.empty() && request.framework.empty()) {
    if (!request.model.empty()) {
      throw NotModelled("generation is not modelled yet. Give a training job: a file, or its command after --");
    }
    throw BadInput("there is no job to check. Give its config file, or its launch command after --");
  }
  Reading reading;
  const Command command = parse_command(request.command);
  Settings settings = gather_settings(request, command, sources, reading);
  const Framework& framework = identify_framework(request, command, settings);
  reading.framework = framework.name;
  if (command.program.empty() && request.framework.empty()) {
    reading.assumptions.emplace_back(
        "The file is a config for trl sft. For a Trainer script, add --framework trainer.");
  }

  Reader reader(request, sources, settings, reading);
  const Hardware hardware = resolve_hardware(request, sources);
  reading.gpu = choose_gpu(hardware, reader);
  reading.stack = resolve_stack(request, sources);
  framework.read(reader, script_of(command));
  reader.stop_if_missing();
  list_leftovers(reader);

  drop_unused_packages(reading);
  note_versions(reading);
  reading.assumptions.insert(reading.assumptions.end(), hardware.assumptions.begin(), hardware.assumptions.end());
  if (reading.gpu.in_use > 0 && request.in_use.empty()) {
    reader.assume(
        text("The {} in use on the card now stay in use. If not, add --in-use 0.", format_bytes(reading.gpu.in_use)));
  }
  if (hardware.host_ram > 0) reading.unmodelled.emplace_back("host RAM");
  if (hardware.shm > 0) reading.unmodelled.emplace_back("/dev/shm");
  return reading;
}

}  // namespace willfit
