// Kubernetes manifests of any kind that holds a pod's template, and Kubeflow's TrainJob, which holds none.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "clusters/docker.h"
#include "clusters/gcsfuse.h"
#include "clusters/sizes.h"
#include "clusters/workload.h"
#include "settings/job_files.h"

namespace willfit {
namespace {

constexpr size_t longest_word = 1 << 20;

struct Pod {
  Located object;  // the manifest that it lies in
  Located spec;
  Located container;
  Allocation::Stated<int64_t> copies{1};
};

Located resources_of(const Located& container) {
  return container["resourcesPerNode"] ? container["resourcesPerNode"] : container["resources"];
}

Allocation::Stated<int64_t> gpus_of_container(const Located& container) {
  for (const char* list : {"limits", "requests"}) {
    for (const char* vendor : {"nvidia.com/gpu", "amd.com/gpu"}) {
      const Located count = resources_of(container)[list][vendor];
      if (count) return {parse_count(count.text(), count.where()), count.where()};
    }
  }
  return {};
}

// Each container of each pod below `part`, with the number of its copies that work together.
void find_pods(const Located& part, Pod pod, std::vector<Pod>& found) {
  // The replicas of these are servers that each stand alone.
  const bool is_service = has_word("Deployment ReplicaSet LeaderWorkerSet", pod.object["kind"].text());
  for (const char* key : {"replicas", "parallelism", "numNodes"}) {
    const Located count = part[key];
    if (count.text().empty() || is_service) continue;
    pod.copies = {checked_product(pod.copies.value, parse_count(count.text(), count.where())), count.where()};
  }
  const bool is_trainer = part.key() == "trainer" && pod.object["kind"].text() == "TrainJob";
  const std::vector<Located> containers = is_trainer ? std::vector{part} : part["containers"].items();
  for (const Located& container : containers) found.push_back({pod.object, part, container, pod.copies});
  if (!containers.empty()) return;
  for (const Located& item : part.items()) find_pods(item, pod, found);
}

void read_labels(const Located& part, Allocation& allocation) {
  const std::vector<Located> values = part["values"].items();
  const bool is_expression = part["operator"].text() == "In" && !values.empty();
  const std::string label = is_expression ? part["key"].text() : part.key();
  const Located& value = is_expression ? values.front() : part;
  if (has_word("cloud.google.com/gke-accelerator nvidia.com/gpu.product", label)) {
    allocation.card = {value.text() == "nvidia-tesla-a100" ? "A100-40GB" : value.text(), value.where()};
  }
  if (label.ends_with("kubernetes.io/instance-type")) allocation.machine = {value.text(), value.where()};
  for (const Located& item : part.items()) read_labels(item, allocation);
}

// An absent part if there is none.
Located volume_named(const Pod& pod, const std::string& name) {
  for (const Located& volume : pod.spec["volumes"].items()) {
    if (volume["name"].text() == name) return volume;
  }
  return pod.spec[""];
}

void read_shm(const Pod& pod, Allocation& allocation) {
  for (const Located& mount : pod.container["volumeMounts"].items()) {
    if (join_path("/", mount["mountPath"].text()) != "/dev/shm") continue;
    const Located volume = volume_named(pod, mount["name"].text());
    if (!volume) throw BadInput(text("no volume is named '{}'", mount["name"].text()), mount.where());
    if (volume["emptyDir"]["medium"].text() != "Memory") return;  // the node's own, or a folder on a disk
    const Located size = volume["emptyDir"]["sizeLimit"];
    allocation.shm = {size ? parse_quantity(size.text(), size.where()) : largest_size, size.where()};
    return;
  }
  const bool has_own = pod.spec["hostIPC"].text() != "true" && pod.spec["containers"];
  if (has_own) allocation.shm = {container_shm, pod.container.where()};
}

// The files of the ConfigMaps that the container mounts.
void add_config_maps(const Pod& pod, const std::vector<Located>& objects, Workload& workload) {
  for (const Located& mount : pod.container["volumeMounts"].items()) {
    const std::string name = volume_named(pod, mount["name"].text())["configMap"]["name"].text();
    const std::string folder = mount["mountPath"].text();
    const std::string only = mount["subPath"].text();
    for (const Located& object : objects) {
      if (object["kind"].text() != "ConfigMap" || object["metadata"]["name"].text() != name) continue;
      for (const Located& file : object["data"].items()) {
        if (!only.empty() && file.key() != only) continue;
        const int line = file.at_text(file.line() + 1).line();
        workload.files.push_back({only.empty() ? join_path(folder, file.key()) : folder, file.text(), line});
      }
    }
  }
}

// Kubernetes replaces $(NAME) where the container has that variable, and leaves any other to the shell.
std::string with_variables(std::string written, const std::vector<Word>& variables, const std::string& where) {
  for (const Word& variable : variables) {
    if (!variable.provenance.known) continue;
    const size_t equals = variable.text.find('=');
    const std::string name = text("$({})", variable.text.substr(0, equals));
    const std::string value = variable.text.substr(equals + 1);
    for (size_t at = written.find(name); at != std::string::npos; at = written.find(name, at + value.size())) {
      written.replace(at, name.size(), value);
      if (written.size() > longest_word) throw BadInput("$(...) makes more text than a command holds", where);
    }
  }
  return written;
}

void read_variables(const Pod& pod, int64_t nodes, Workload& workload) {
  std::vector<Word>& variables = workload.variables;
  const Located spec = pod.object["spec"];
  const std::string kind = pod.object["kind"].text();
  if (has_word("PyTorchJob TrainJob", kind)) {  // whose operators tell torchrun its part
    const Located count = kind == "TrainJob" ? spec["trainer"]["numProcPerNode"] : spec["nprocPerNode"];
    const Provenance place{.where = workload.allocation.nodes.where};
    variables.push_back({"PET_NPROC_PER_NODE=" + (count ? count.text() : "auto"), {.where = count.where()}});
    variables.push_back({text("PET_NNODES={}", nodes), place});
    const auto ranks = static_cast<double>(nodes) * parse_number(count.text()).value_or(1);
    if (kind == "PyTorchJob") variables.push_back({text("WORLD_SIZE={}", ranks), place});
    workload.allocation.starts_tasks = kind == "PyTorchJob";
  }
  for (const Located& variable : pod.container["env"].items()) {
    const Located value = variable["value"];
    variables.push_back({variable["name"].text() + "=" + with_variables(value.text(), variables, value.where()),
                         {.where = value.where(), .known = !variable["valueFrom"]}});
  }
}

void read_command(const Pod& pod, Workload& workload) {
  const Located image = pod.container["image"];
  workload.allocation.image = {image.text(), image.where()};
  std::vector<Word>& words = workload.command;
  if (!pod.container["command"]) words = entrypoint_of({image.text(), {.where = image.where()}});
  for (const char* key : {"command", "args"}) {
    const Located list = pod.container[key];
    if (!list.text().empty()) throw BadInput(text("{} must be a list of words", key), list.where());
    int line = 0;
    for (const Located& item : list.items()) {
      const Located word = item.at_text(line);
      line = word.line();
      std::string written = with_variables(word.text(), workload.variables, word.where());
      const bool follows_shell = words.size() > 1 && words.front().text.ends_with("sh") &&
                                 words.back().text.starts_with('-') && words.back().text.ends_with('c');
      if (follows_shell) {  // as a file, its lines have places of their own
        workload.files.push_back({"/kubernetes/command.sh", written, line});
        written = workload.files.back().path;
        words = {{"bash", words.front().provenance}};
      }
      words.push_back({written, {.where = word.where()}});
    }
  }
  if (const std::string folder = pod.container["workingDir"].text(); !folder.empty()) workload.folder = folder;
}

Pod choose_pod(const std::vector<Located>& objects, Workload& workload) {
  std::vector<Pod> pods;
  for (const Located& object : objects) find_pods(object["spec"], {object, object, object}, pods);
  if (pods.empty()) throw BadInput("the manifest has no pod with a container", objects.front().where());
  const auto has_gpus = [](const Pod& pod) { return static_cast<bool>(gpus_of_container(pod.container)); };
  const auto first = std::ranges::find_if(pods, has_gpus);
  Pod chosen = first == pods.end() ? pods.front() : *first;
  auto& nodes = workload.allocation.nodes;
  nodes = chosen.copies;
  for (const Pod& pod : pods) {
    if (!has_gpus(pod) || pod.spec.is(chosen.spec)) continue;
    if (pod.object.is(chosen.object)) {
      nodes = {nodes.value + pod.copies.value, pod.copies.where.empty() ? nodes.where : pod.copies.where};
    } else if (workload.assumptions.empty()) {
      workload.assumptions.push_back(
          text("The manifest holds several jobs. This is the first, at {}.", chosen.object.where()));
    }
  }
  return chosen;
}

}  // namespace

bool is_kubernetes(const Value& content) {
  if (const auto* documents = content.get<Value::List>()) return std::ranges::any_of(*documents, is_kubernetes);
  return content.find("apiVersion") && content.find("kind");
}

Workload read_kubernetes(const Located& root, std::optional<int64_t> nodes) {
  std::vector<Located> objects = root.is_map() ? root["items"].items() : root.items();
  if (objects.empty()) objects = {root};
  Workload workload;
  Allocation& allocation = workload.allocation;
  const Pod pod = choose_pod(objects, workload);
  allocation.gpus = gpus_of_container(pod.container);
  if (const Located limit = resources_of(pod.container)["limits"]["memory"]) {
    allocation.ram = {parse_quantity(limit.text(), limit.where()), limit.where()};
  }
  read_labels(pod.spec["affinity"]["nodeAffinity"], allocation);
  read_labels(pod.spec["nodeSelector"], allocation);
  read_shm(pod, allocation);
  std::vector<Located> claimed;
  for (const Located& object : objects) {
    if (object["kind"].text() == "PersistentVolume") claimed.push_back(object["spec"]);
  }
  allocation.file_cache = cache_of_pod(pod.spec, claimed);
  add_config_maps(pod, objects, workload);
  read_variables(pod, nodes.value_or(allocation.nodes.value), workload);
  read_command(pod, workload);
  return workload;
}

}  // namespace willfit
