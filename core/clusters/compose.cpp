// One service of a Compose file.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "clusters/docker.h"
#include "clusters/services.h"
#include "clusters/sizes.h"
#include "settings/job_files.h"

namespace willfit {
namespace {

class ComposeService {
 public:
  ComposeService(Located service, const ServiceHost& host) : service_(std::move(service)), host_(host) {
    const std::string path = join_path(host.folder, ".env");
    defaults_ = read_variable_file(host.file_text(path).value_or(""), path);
  }

  // 2 for an inference engine, 1 for anything else with a GPU, and 0 for the rest.
  int likelihood() {
    const std::string words = lower(join({filled(service_["image"]), spelt(own_words())}, " "));
    const auto pieces = split(words, " /:");
    const bool is_engine = std::ranges::any_of(pieces, [](const std::string& piece) {
      return has_word("llama-server llama.cpp ollama sglang sglang.launch_server vllm vllm-openai", piece);
    });
    return (is_engine ? 2 : 0) + (reserves_gpus() ? 1 : 0);
  }

  // The name after `ollama pull` or `ollama run` in its own command.
  std::optional<Word> pulled_model() {
    const std::vector<Word> own = own_words();
    const auto words = split(spelt(own), " \n;&");
    const bool is_ollamas = name_of_image().starts_with("ollama");
    for (size_t i = 0; i + 1 < words.size(); ++i) {
      const bool follows_ollama = i == 0 ? is_ollamas : words[i - 1].ends_with("ollama");
      if (follows_ollama && has_word("pull run", words[i]) && words[i + 1].find("embed") == std::string::npos) {
        return Word{words[i + 1], own.back().provenance};
      }
    }
    return std::nullopt;
  }

  Workload read() {
    unset_.clear();
    const Located image = service_["image"];
    workload_.allocation.image = {image ? filled(image) : "built here", image.where()};
    read_variables();
    read_gpus();
    read_limits();
    read_command();
    return workload_;
  }

 private:
  std::optional<std::string> outer_variable(const std::string& name) const {
    const auto value = host_.variable(name);
    return value ? value : variable_among(defaults_, name);
  }

  std::string filled(const Located& part) {
    const ServiceHost::Lookup outer = [&](const std::string& name) { return outer_variable(name); };
    return interpolate_variables(part.text(), outer, part.where(), unset_);
  }

  std::string name_of_image() {
    const std::string image = filled(service_["image"]);
    return image.substr(image.rfind('/') + 1);
  }

  static std::string spelt(const std::vector<Word>& words) {
    std::string line;
    for (const Word& word : words) line += word.text + " ";
    return line;
  }

  static std::vector<Located> one_or_several(const Located& part) {
    return part.text().empty() ? part.items() : std::vector{part};
  }

  std::vector<Word> own_words() {
    std::vector<Word> words;
    for (const char* key : {"entrypoint", "command"}) {
      const Located given = service_[key];
      int line = 0;
      for (const Located& item : given.items()) {
        const Located word = item.at_text(line);
        line = word.line();
        words.push_back({filled(word), {.where = word.where()}});
      }
      for (const std::string& word : split_quoted(filled(given), given.where())) {
        words.push_back({word, {.where = given.where_of(word)}});
      }
    }
    return words;
  }

  std::vector<Located> gpu_requests() const {
    std::vector<Located> requests = service_["deploy"]["resources"]["reservations"]["devices"].items();
    for (const Located& request : one_or_several(service_["gpus"])) requests.push_back(request);
    return requests;
  }

  bool reserves_gpus() const { return !gpu_requests().empty() || service_["runtime"].text() == "nvidia"; }

  void read_gpus() {
    auto& gpus = workload_.allocation.gpus;
    const auto visible = split(variable_among(workload_.variables, "NVIDIA_VISIBLE_DEVICES").value_or(""), ",");
    if (!visible.empty() && !has_word("all none void", visible.front())) {
      gpus = {std::ssize(visible), service_["environment"].where()};
    }
    for (const Located& request : gpu_requests()) {
      const Located count = request["count"];
      if (count && !has_word("all -1", filled(count)))
        gpus = {parse_count(filled(count), count.where()), count.where()};
      std::vector<std::string> ids;
      for (const Located& id : request["device_ids"].items()) ids.push_back(filled(id));
      ids = split(join(ids, ","), ",");
      if (!ids.empty() && !ids.front().ends_with("all")) gpus = {std::ssize(ids), request["device_ids"].where()};
    }
  }

  void read_limits() {
    const auto size = [&](const Located& part) {
      return Allocation::Stated<int64_t>{parse_size(filled(part), 1, part.where()), part.where()};
    };
    Allocation& allocation = workload_.allocation;
    for (const Located& limit : {service_["mem_limit"], service_["deploy"]["resources"]["limits"]["memory"]}) {
      if (limit) allocation.ram = size(limit);
    }
    const auto hides_shm = [](const Located& volume) {
      return (volume.text() + volume["target"].text()).find("/dev/shm") != std::string::npos;
    };
    const Located ipc = service_["ipc"];
    if ((ipc && !has_word("private shareable", filled(ipc))) ||
        std::ranges::any_of(service_["volumes"].items(), hides_shm)) {
      return;
    }
    allocation.shm = {container_shm, service_.where()};
    if (const Located shm = service_["shm_size"]) allocation.shm = size(shm);
  }

  void read_variables() {
    std::vector<Word>& variables = workload_.variables;
    for (const Located& file : one_or_several(service_["env_file"])) {
      const std::string path = join_path(host_.folder, filled(file.is_map() ? file["path"] : file));
      const auto content = host_.file_text(path);
      for (const Word& variable : read_variable_file(content.value_or(""), path)) variables.push_back(variable);
      if (!content) workload_.assumptions.push_back(text("{} is not here, so it was taken to set nothing.", path));
    }
    const Located given = service_["environment"];
    for (const Located& entry : given.items()) {
      std::string variable = given.is_map() ? entry.key() + (entry ? "=" + filled(entry) : "") : filled(entry);
      if (variable.find('=') == std::string::npos) variable += "=" + outer_variable(variable).value_or("");
      const std::string where = given.is_map() ? entry.where() : entry.at_text().where();
      if (!variable.ends_with('=')) variables.push_back({variable, {.where = where}});
    }
  }

  DockerRun mounts() {
    DockerRun run;
    for (const Located& volume : service_["volumes"].items()) {
      const auto paths = volume.is_map() ? std::vector{filled(volume["source"]), filled(volume["target"])}
                                         : split(filled(volume), ":");
      if (paths.size() < 2 || paths[0].find_first_of("./~") != 0) continue;  // a named volume
      run.add_mount(paths[0].starts_with('.') ? join_path(host_.folder, paths[0]) : paths[0], paths[1]);
    }
    return run;
  }

  void read_command() {
    const DockerRun run = mounts();
    const auto& image = workload_.allocation.image;
    std::vector<Word>& words = workload_.command;
    if (!service_["entrypoint"]) words = entrypoint_of({image.value, {.where = image.where}});
    unset_.clear();  // only those in the command are worth a word
    for (const Word& word : own_words()) words.push_back({run.outside(word.text), word.provenance});
    for (const std::string& name : unset_) {
      workload_.assumptions.push_back(text("${0} is not set, so it is empty. Give it with --set env.{0}=VALUE.", name));
    }
    for (Word& variable : workload_.variables) variable.text = run.outside(variable.text);
    if (const Located folder = service_["working_dir"]) workload_.folder = run.outside(filled(folder));
  }

  Located service_;
  const ServiceHost& host_;
  std::vector<Word> defaults_;
  std::vector<std::string> unset_;
  Workload workload_;
};

Located choose_service(const Located& services, const std::string& wanted, const ServiceHost& host,
                       std::vector<std::string>& rivals) {
  const std::vector<Located> all = services.items();
  std::vector<std::string> names;
  std::vector<int> likelihoods;
  for (const Located& service : all) {
    names.push_back(service.key());
    likelihoods.push_back(ComposeService(service, host).likelihood());
  }
  const auto index = static_cast<size_t>(wanted.empty() ? std::ranges::max_element(likelihoods) - likelihoods.begin()
                                                        : std::ranges::find(names, wanted) - names.begin());
  if (index == all.size()) {
    throw BadInput(text("there is no service '{}', only {}", wanted, join(names, ", ")), "--service");
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (i != index && (likelihoods[i] % 2 == 1 || (likelihoods[i] > 0 && likelihoods[i] == likelihoods[index]))) {
      rivals.push_back(names[i]);
    }
  }
  return all[index];
}

}  // namespace

bool is_compose(const Value& content) {
  const Value* services = content.find("services");
  const auto* entries = services ? services->get<Value::Map>() : nullptr;
  return entries && std::ranges::any_of(*entries, [](const Value::Entry& service) {
           return service.value.find("image") || service.value.find("build");
         });
}

Workload read_compose(const Located& root, const std::string& service, const ServiceHost& host) {
  std::vector<std::string> rivals;
  const Located chosen = choose_service(root["services"], service, host, rivals);
  if (chosen["extends"]) {
    throw NotModelled("extends is not read. Give what `docker compose config` prints", chosen["extends"].where());
  }
  Workload workload = ComposeService(chosen, host).read();
  if (!rivals.empty()) {
    workload.assumptions.push_back(
        text("This is the service {}, alone on its cards. For {}, use --service; for what it holds, --in-use.",
             chosen.key(), join(rivals, " or ")));
  }
  if (!workload.runs_ollama()) return workload;
  for (const Located& other : root["services"].items()) {
    if (const auto model = ComposeService(other, host).pulled_model()) {
      workload.command = {{"ollama", model->provenance}, {"run", model->provenance}, *model};
      break;
    }
  }
  return workload;
}

}  // namespace willfit
