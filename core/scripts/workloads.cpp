#include "scripts/workloads.h"

#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "scripts/shell/shell.h"

namespace willfit {
namespace {

Workload read_workload(const Document& document, const std::string& path, Surroundings& surroundings) {
  std::vector<std::string> lines(1);
  for (const char letter : surroundings.sources.script_text(path).value_or("")) {
    letter == '\n' ? lines.emplace_back() : lines.back() += letter;
  }
  const Located root(document, lines);
  Workload workload =
      is_kubernetes(document.content) ? read_kubernetes(root, surroundings.request.nodes) : read_skypilot(root);
  workload.name = document.name;
  return workload;
}

}  // namespace

std::optional<Workload> open_workload(Surroundings& surroundings) {
  std::optional<Workload> workload;
  for (const std::string& path : surroundings.request.files) {
    const auto document = language_of(path) ? std::nullopt : surroundings.sources.document(path);
    if (!document || !is_workload(document->content)) continue;
    if (workload) {
      throw BadInput(
          text("give one manifest or task. To read this with {}, join them with a line of ---", workload->name), path);
    }
    workload = read_workload(*document, path, surroundings);
    surroundings.files.look_in(folder_of(path));
  }
  if (!workload) return workload;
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
