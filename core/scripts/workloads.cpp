#include "scripts/workloads.h"

#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "clusters/services.h"
#include "scripts/shell/shell.h"

namespace willfit {
namespace {

// A file with the lines that place its parts.
struct WorkloadFile {
  Document document;
  std::string path;
  std::vector<std::string> lines;

  Located root() const { return {document, lines}; }
};

std::vector<WorkloadFile> workload_files(Surroundings& surroundings) {
  std::vector<WorkloadFile> files;
  for (const std::string& path : surroundings.request.files) {
    const auto document = language_of(path) ? std::nullopt : surroundings.sources.document(path);
    if (!document || !is_workload(document->content)) continue;
    if (!files.empty() && !(is_unit(document->content) && is_unit(files.front().document.content))) {
      throw BadInput(is_compose(document->content)
                         ? "give one Compose file. `docker compose config` joins several"
                         : text("give one manifest or task. To read this with {}, join them with a line of ---",
                                files.front().document.name),
                     path);
    }
    std::vector<std::string> lines(1);
    for (const char letter : surroundings.sources.script_text(path).value_or("")) {
      letter == '\n' ? lines.emplace_back() : lines.back() += letter;
    }
    files.push_back({*document, path, std::move(lines)});
  }
  return files;
}

Workload read_workload(const std::vector<WorkloadFile>& files, Surroundings& surroundings) {
  const WorkloadFile& first = files.front();
  const Value& content = first.document.content;
  if (is_kubernetes(content)) return read_kubernetes(first.root(), surroundings.request.nodes);
  if (is_skypilot(content)) return read_skypilot(first.root());
  const ServiceHost host{.variable = [&](const std::string& name) { return surroundings.variable(name); },
                         .file_text = [&](const std::string& path) { return surroundings.sources.script_text(path); },
                         .folder = folder_of(first.path)};
  if (is_compose(content)) return read_compose(first.root(), surroundings.request.service, host);
  std::vector<Located> roots;
  roots.reserve(files.size());
  for (const WorkloadFile& file : files) roots.push_back(file.root());
  return read_units(roots, host);
}

}  // namespace

std::optional<Workload> open_workload(Surroundings& surroundings) {
  const std::vector<WorkloadFile> files = workload_files(surroundings);
  if (!surroundings.request.service.empty() && (files.empty() || !is_compose(files.front().document.content))) {
    throw BadInput("only a Compose file has services to choose from", "--service");
  }
  if (files.empty()) return std::nullopt;
  std::optional<Workload> workload = read_workload(files, surroundings);
  workload->name = files.front().document.name;
  surroundings.files.look_in(folder_of(files.front().path));
  surroundings.allocation = workload->allocation;
  for (const std::string& sentence : workload->assumptions) surroundings.assume(sentence);
  const auto name = std::make_shared<const std::string>(workload->name);
  for (const Workload::File& file : workload->files) {
    surroundings.files.write(file.path, file.content, {.file = name, .line = file.line});
  }
  return workload;
}

std::optional<Launch> run_workload(const Workload& workload, Surroundings& surroundings) {
  surroundings.script = workload.name;
  Launch given{.variables = workload.variables,
               .words = workload.setup,
               .folder = workload.folder,
               .allocation = workload.allocation};
  Shell(surroundings).run_line(given);  // for what it installs and writes
  given.words = workload.command;
  Shell shell(surroundings);
  shell.run_line(given);
  const Launch* chosen = choose_launch(shell.launches(), surroundings);
  if (!chosen) return std::nullopt;
  Launch launch = *chosen;
  // A launcher sets it anew for what it starts.
  std::erase_if(launch.variables, [](const Word& variable) { return variable.text.starts_with("WORLD_SIZE="); });
  return launch;
}

}  // namespace willfit
