// A systemd service. Its reader gives the [Service] section, with all of its Environment lines as one mapping.
#include <algorithm>

#include "base/text.h"
#include "clusters/services.h"
#include "clusters/sizes.h"

namespace willfit {
namespace {

// Their variables win over those of Environment lines.
void add_variable_files(const Located& service, const ServiceHost& host, Workload& workload) {
  for (const Located& file : service["EnvironmentFile"].items()) {
    const std::string path = file.key().substr(file.key().starts_with('-') ? 1 : 0);
    const auto content = host.file_text(path);
    const auto variables = read_variable_file(content.value_or(""), path);
    workload.variables.insert(workload.variables.end(), variables.begin(), variables.end());
    if (!content) workload.assumptions.push_back(text("{} is not here, so it was taken to set nothing.", path));
  }
}

void read_start(const Located& start, Workload& workload) {
  std::vector<std::string> unset;
  const ServiceHost::Lookup own = [&](const std::string& name) { return variable_among(workload.variables, name); };
  const std::string line = interpolate_variables(start.text(), own, start.where(), unset);
  workload.command.clear();
  for (const std::string& word : split_quoted(line, start.where())) {
    workload.command.push_back({word, {.where = start.where()}});
  }
  if (!unset.empty()) workload.assumptions.push_back(text("The service sets no {}.", join(unset, " or ")));
}

}  // namespace

bool is_unit(const Value& content) {
  const Value* service = content.find("Service");
  return service && service->find("Environment");
}

Workload read_units(const std::vector<Located>& roots, const ServiceHost& host) {
  Workload workload;
  for (const Located& root : roots) {
    for (const Located& variable : root["Service"]["Environment"].items()) {
      workload.variables.push_back({variable.key() + "=" + variable.text(), {.where = variable.where()}});
    }
  }
  for (const Located& root : roots) add_variable_files(root["Service"], host, workload);
  for (const Located& root : roots) {
    const Located service = root["Service"];
    if (!service["ExecStart"].text().empty()) read_start(service["ExecStart"], workload);
    if (const Located folder = service["WorkingDirectory"]) workload.folder = folder.text();
    const Located limit = service["MemoryMax"];
    if (limit && limit.text() != "infinity" && !limit.text().ends_with('%')) {
      workload.allocation.ram = {parse_size(limit.text(), 1, limit.where()), limit.where()};
    }
  }
  // An override leaves the command to the unit.
  const auto for_ollama = std::ranges::find_if(
      workload.variables, [](const Word& variable) { return variable.text.starts_with("OLLAMA_"); });
  if (workload.command.empty() && for_ollama != workload.variables.end()) {
    workload.command = {{"ollama", for_ollama->provenance}, {"serve", for_ollama->provenance}};
  }
  return workload;
}

}  // namespace willfit
