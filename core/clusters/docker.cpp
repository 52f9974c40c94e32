#include "clusters/docker.h"

#include <algorithm>

#include "base/text.h"
#include "clusters/sizes.h"
#include "settings/version.h"

namespace willfit {
namespace {

bool docker_takes_value(std::string_view name) {
  return !has_word(
      "-P -d -i -q -t --detach --init --interactive --no-healthcheck --oom-kill-disable --privileged --publish-all "
      "--quiet --read-only --replace --rm --sig-proxy --tty",
      name);
}

// "nemo" and "24.07" of "nvidia/nemo:24.07", in any registry.
std::pair<std::string, std::string> name_and_tag(const std::string& image) {
  const std::string last = image.substr(image.rfind('/') + 1);
  const size_t colon = std::min(last.find(':'), last.size());
  return {last.substr(0, colon), last.substr(std::min(colon + 1, last.size()))};
}

// Of "all", "2", "count=2" or "\"device=0,1\"". 0 for all.
int64_t count_devices(const Word& gpus) {
  int64_t count = 0;
  bool is_listing = false;
  for (const std::string& part : split(gpus.text, ",\"'")) {
    const size_t equals = part.find('=');
    if (equals != std::string::npos) is_listing = part.starts_with("device=");
    const std::string value = part.substr(equals + 1);
    if (value == "all" || value == "-1") return 0;
    if (is_listing) ++count;
    const bool is_bare = equals == std::string::npos && !is_listing && count == 0;
    if (is_bare || part.starts_with("count=")) count = parse_count(value, gpus.provenance.where);
  }
  return count;
}

void apply_limits(const ToolOptions& options, const std::string& where, Allocation& allocation) {
  if (const Word* gpus = options.last("--gpus")) {
    if (const int64_t count = count_devices(*gpus)) allocation.gpus = {count, gpus->provenance.where};
  }
  if (const Word* memory = options.last("-m --memory")) {
    allocation.ram = {parse_size(memory->text, 1, memory->provenance.where), memory->provenance.where};
  }
  const auto shares_or_hides = [](const ToolOptions::Option& option) {
    const bool is_mount = has_word("-v --volume --mount --tmpfs", option.name);
    return (is_mount && option.value.text.find("/dev/shm") != std::string::npos) ||
           (option.name == "--ipc" && !has_word("private shareable", option.value.text)) ||
           (option.name == "--shm-size" && !option.value.provenance.known);
  };
  if (std::ranges::any_of(options.all, shares_or_hides)) return;
  const Word* size = options.last("--shm-size");
  allocation.shm = {size ? parse_size(size->text, 1, size->provenance.where) : container_shm,
                    size ? size->provenance.where : where};
}

void add_option(const ToolOptions::Option& option, DockerRun& run) {
  const Word& value = option.value;
  if (has_word("-e --env", option.name)) {
    if (value.text.find('=') == std::string::npos) return run.passed.push_back(value.text);
    run.variables.push_back(value);
  } else if (has_word("-v --volume", option.name) && value.provenance.known) {
    const std::vector<std::string> paths = split(value.text, ":");
    if (paths.size() < 2 || paths[0].find_first_of("./") != 0) return;  // a named volume
    run.add_mount(paths[0], paths[1]);
  }
}

}  // namespace

void DockerRun::add_mount(const std::string& outer, const std::string& inner) {
  mounts.emplace_back(inner.substr(0, inner.find_last_not_of('/') + 1), outer);
}

std::string DockerRun::outside(std::string written) const {
  const auto is_in_path = [&](size_t at) {
    return at < written.size() && std::string_view(" \t\n=,;\"'").find(written[at]) == std::string_view::npos;
  };
  for (size_t at = written.find('/'); at != std::string::npos; at = written.find('/', at + 1)) {
    if (at > 0 && is_in_path(at - 1)) continue;
    const std::pair<std::string, std::string>* deepest = nullptr;
    for (const auto& mount : mounts) {
      const size_t end = at + mount.first.size();
      const bool holds =
          written.compare(at, mount.first.size(), mount.first) == 0 && (!is_in_path(end) || written[end] == '/');
      if (holds && (!deepest || mount.first.size() > deepest->first.size())) deepest = &mount;
    }
    if (deepest) written.replace(at, deepest->first.size(), deepest->second);
  }
  return written;
}

std::optional<DockerRun> read_docker_run(std::span<const Word> words, Allocation& allocation) {
  if (words.size() < 3 || !has_word("docker podman nerdctl", words[0].text)) return std::nullopt;
  const size_t verb = words[1].text == "container" ? 2 : 1;
  if (words[verb].text != "run") return std::nullopt;
  const ToolOptions options(words.subspan(verb + 1), docker_takes_value);
  DockerRun run{.length = std::min(verb + options.length + 2, words.size())};
  apply_limits(options, words.front().provenance.where, allocation);
  for (const ToolOptions::Option& option : options.all) add_option(option, run);
  if (const Word* folder = options.last("-w --workdir")) run.folder = run.outside(folder->text);
  const Word& image = words[run.length - 1];
  allocation.image = {image.text, image.provenance.where};
  const Word* entrypoint = options.last("--entrypoint");
  if (!entrypoint) run.entrypoint = entrypoint_of(image);
  if (entrypoint && !entrypoint->text.empty()) run.entrypoint = {*entrypoint};
  return run;
}

std::vector<Word> entrypoint_of(const Word& image) {
  const auto [name, tag] = name_and_tag(image.text);
  if (name == "vllm-openai") return {{"vllm", image.provenance}, {"serve", image.provenance}};
  if (name == "llama.cpp" && tag.starts_with("server")) return {{"llama-server", image.provenance}};
  if (name == "llama.cpp" && tag.starts_with("light")) return {{"llama-cli", image.provenance}};
  if (name == "ollama") return {{"ollama", image.provenance}, {"serve", image.provenance}};
  return {};
}

std::string requirement_of(const std::string& image) {
  const auto [name, tag] = name_and_tag(image);
  if (const size_t build = tag.rfind("-b"); name == "llama.cpp" && build != std::string::npos) {
    return parse_number(tag.substr(build + 2)) ? "llama.cpp==" + tag.substr(build + 1) : "";
  }
  const std::string number = tag.substr(tag.starts_with('v') ? 1 : 0, tag.find('-') - (tag.starts_with('v') ? 1 : 0));
  if (!parse_version(number)) return {};
  if (has_word("nemo ollama sglang", name)) return name + "==" + number;
  return name == "vllm-openai" ? "vllm==" + number : "";
}

}  // namespace willfit
