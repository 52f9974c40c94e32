// SkyPilot's task YAML.
#include "base/text.h"
#include "clusters/sizes.h"
#include "clusters/workload.h"

namespace willfit {
namespace {

// "H100:8", {H100: 8}, or several of either to choose from.
void read_accelerators(const Located& accelerators, Workload& workload) {
  const std::vector<Located> choices = accelerators.items();
  const Located& chosen = choices.empty() ? accelerators : choices.front();
  const std::vector<std::string> parts =
      split(accelerators.is_map() ? chosen.key() + ":" + chosen.text() : chosen.text(), ":");
  if (parts.empty()) return;
  const std::string where = chosen.where();
  if (choices.size() > 1) {
    workload.assumptions.push_back(
        text("Of the cards at {}, the first is taken. For another, use --gpus.", accelerators.where()));
  }
  // SkyPilot's plain names are those of the smaller cards.
  const std::string name = lower(parts.front());
  workload.allocation.card = {name == "a100" ? "A100-40GB" : name == "v100" ? "V100-16GB" : parts.front(), where};
  workload.allocation.gpus = {parts.size() > 1 ? parse_count(parts[1], where) : 1, where};
}

void read_resources(const Located& resources, Workload& workload) {
  Allocation& allocation = workload.allocation;
  read_accelerators(resources["accelerators"], workload);
  if (const Located type = resources["instance_type"]) allocation.machine = {type.text(), type.where()};
  if (const Located image = resources["image_id"]) allocation.image = {image.text(), image.where()};
  // "256+" is a least size, and "4x" a multiple of the CPUs. Neither says what the machine has.
  const Located memory = resources["memory"];
  if (memory && memory.text().find_first_of("+x") == std::string::npos) {
    allocation.ram = {parse_size(memory.text(), GiB, memory.where()), memory.where()};
  }
}

std::vector<Word> add_script(const Located& script, Workload& workload) {
  if (trim(script.text()).empty()) return {};
  const std::string path = text("/skypilot/{}.sh", script.key());
  workload.files.push_back({path, script.text(), script.at_text().line()});
  return {{"bash", {.where = script.where()}}, {path, {.where = script.where()}}};
}

}  // namespace

bool is_skypilot(const Value& content) {
  const Value* resources = content.find("resources");
  const Value* run = content.find("run");
  if (resources && (resources->find("accelerators") || resources->find("instance_type"))) return true;
  return run && run->get<std::string>() && (resources || content.find("setup") || content.find("num_nodes"));
}

Workload read_skypilot(const Located& root) {
  Workload workload;
  const Located resources = root["resources"];
  read_resources(resources, workload);
  for (const char* key : {"any_of", "ordered"}) {
    const std::vector<Located> choices = resources[key].items();
    if (choices.empty()) continue;
    read_resources(choices.front(), workload);
    workload.assumptions.push_back(text("Of the resources at {}, the first are taken.", resources[key].where()));
  }
  const Located nodes = root["num_nodes"];
  workload.allocation.nodes = {nodes ? parse_count(nodes.text(), nodes.where()) : 1, nodes.where()};
  for (const Located& variable : root["envs"].items()) {
    if (variable) workload.variables.push_back({variable.key() + "=" + variable.text(), {.where = variable.where()}});
  }
  if (const std::string folder = root["workdir"].text(); !folder.empty()) workload.folder = folder;
  workload.setup = add_script(root["setup"], workload);
  workload.command = add_script(root["run"], workload);
  return workload;
}

}  // namespace willfit
