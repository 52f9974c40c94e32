#include "settings/stack.h"

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "settings/containers.h"
#include "settings/pins.h"
#include "settings/releases.h"

namespace willfit {
namespace {

// One line of a requirements file: "trl[peft]==0.23.0 ; marker", "trl>=0.20" or "trl @ git+URL@v0.23.0".
struct Pin {
  std::string package;
  std::string specifier;
};

Pin parse_pin(std::string_view line) {
  line = trim(line.substr(0, std::min({line.find(';'), line.find(" #"), line.find(" \\")})));
  if (line.starts_with("- ")) line.remove_prefix(2);  // in a conda environment
  if (const size_t git = line.find("git+");
      git != std::string_view::npos && line.substr(0, git).find('@') == std::string_view::npos) {
    // No name stands before the URL, so the repository's is taken.
    const std::string_view url = line.substr(0, line.find('#'));
    const std::string_view repository = url.substr(url.rfind('/') + 1);
    return {lower(repository.substr(0, repository.find_first_of(".@"))), "@" + std::string(url.substr(git))};
  }
  const size_t name_end = std::min(line.find_first_of(" [=<>~!@"), line.size());
  if (const auto column = trim(line.substr(name_end)); parse_version(column)) {  // as `pip list` prints it
    return {lower(line.substr(0, name_end)), "==" + std::string(column.substr(0, column.find(' ')))};
  }
  const size_t start = std::min(line.find_first_of("=<>~!@", name_end), line.size());
  return {lower(line.substr(0, name_end)), std::string(line.substr(start))};
}

bool satisfies(Version version, const std::string& clause) {
  const size_t start = std::min(clause.find_first_not_of("=<>~! "), clause.size());
  const std::string_view relation = trim(std::string_view(clause).substr(0, start));
  const auto bound = parse_version(clause.substr(start));
  if (!bound) return false;
  const bool same_series = version.major == bound->major && version.minor == bound->minor;
  if (relation == ">=") return version >= *bound;
  if (relation == ">") return version > *bound;
  if (relation == "<=") return version <= *bound;
  if (relation == "<") return version < *bound;
  if (relation == "!=") return version != *bound;
  if (relation == "~=") {
    return version >= *bound && (std::ranges::count(clause, '.') > 1 ? same_series : version.major == bound->major);
  }
  return relation == "==" && version.major == bound->major && (same_series || std::ranges::count(clause, '.') == 1);
}

bool bears_on(std::string_view package, std::string_view framework) {
  if (package == "nemo-toolkit") return framework == "nemo";
  if (has_word("megatron-core transformer-engine", package))
    return has_word("llamafactory nemo megatron-lm ms-swift nemo-rl verl", framework);
  const std::string_view owner = package.substr(0, package.find('_'));  // unsloth_zoo comes with unsloth
  return !pins_others(owner) || owner == framework;
}

// To pip, a dash and an underscore are the same.
std::string with_dashes(std::string_view name) {
  std::string result(name);
  std::ranges::replace(result, '_', '-');
  return result;
}

// The tag of "nemo==24.07", or of the image "nvidia/nemo:24.07" in any registry.
std::optional<Version> container_tag(const Pin& pin) {
  const std::string_view name = std::string_view(pin.package).substr(pin.package.rfind('/') + 1);
  if (name.starts_with("nemo:")) return parse_version(name.substr(name.find(':') + 1));
  const bool is_exact = has_word("nemo nemo-toolkit", with_dashes(name)) && pin.specifier.starts_with("==");
  const auto version = is_exact ? parse_version(trim(pin.specifier.substr(2))) : std::nullopt;
  return version && version->major >= 20 ? version : std::nullopt;
}

// flash-linear-attention's kernels are in fla-core, which it requires.
std::optional<std::string> kernels_in(const Pin& pin) {
  const std::string name = with_dashes(pin.package);
  if (name == "fla-core") return "flash-linear-attention";
  return has_word(optional_kernels, name) ? std::optional(name) : std::nullopt;
}

class Resolver {
 public:
  explicit Resolver(std::string_view framework) {
    for (const std::string_view package : tracked_packages()) {
      if (bears_on(package, framework)) packages_.push_back(package);
    }
  }

  void add_option(const std::string& option, Sources& sources) {
    if (const auto lines = sources.requirements(option)) {
      for (size_t i = 0; i < lines->size(); ++i) add_pin(parse_pin((*lines)[i]), text("{}:{}", option, i + 1));
      return;
    }
    const Pin pin = parse_pin(option);
    if (pin.specifier.empty() && !container_tag(pin) && !kernels_in(pin)) {
      throw BadInput(text("'{}' is neither a file nor a version such as trl==0.23.0", option), "--with");
    }
    if (!add_pin(pin, "--with")) {
      stack_.notes.push_back(text("The version of {} makes no difference here.{}", pin.package,
                                  did_you_mean(pin.package, {packages_.begin(), packages_.end()})));
    }
  }

  // A least version alone says little, and a line that pip would refuse is left to pip.
  void add_installs(const std::vector<Requirement>& installs) {
    for (const Requirement& install : installs) {
      const Pin pin = parse_pin(install.line);
      const bool is_floor = pin.specifier.starts_with('>') && pin.specifier.find('<') == std::string::npos;
      if (is_floor && !kernels_in(pin)) continue;
      try {
        add_pin(pin, install.where);
      } catch (const BadInput& error) {
        stack_.notes.push_back(text("{} was left out: {}.", install.where, error.what()));
      }
    }
    open_container();
    for (Stack::Package& package : stack_.packages) package.from = Stack::From::script;
  }

  // Takes the versions of the container whose tag was named, but for those that were named beside it.
  void open_container() {
    if (!tagged_) return;
    std::erase_if(stack_.packages, [](const Stack::Package& package) {
      return package.from == Stack::From::script && std::ranges::count(Container::packages, package.name) > 0;
    });
    container_ = std::exchange(tagged_, nullptr);
    fill_from(*container_, Stack::From::option);
  }

  void add_installed(Sources& sources) {
    const Resolver named = *this;
    for (const std::string_view package : packages_) {
      const auto installed = named.has(package) ? std::nullopt : sources.installed_version(std::string(package));
      const auto version = installed ? parse_version(*installed) : std::nullopt;
      if (version && named.agrees(package, *version)) take(package, *installed, *version, Stack::From::environment);
    }
  }

  Stack finish() {
    if (tracks("nemo-toolkit")) follow_nemo();
    std::optional<int> date = anchor_date();
    for (const std::string_view package : packages_) {
      if (has(package)) continue;
      const auto releases = releases_of(package);
      std::optional<Version> chosen;
      for (const Release& release : releases) {
        if (agrees(package, release.version) && (!chosen || !date || release.date <= *date)) chosen = release.version;
      }
      const std::string_view top = packages_.front();
      const auto pin = has(top) ? pinned_version(top, stack_[top].version, package) : std::nullopt;
      if (pin && agrees(package, *pin)) chosen = pin;
      stack_.packages.push_back({package, chosen.value_or(releases.back().version),
                                 date || pin ? Stack::From::required : Stack::From::newest});
      if (!date && pins_others(package)) date = releases.back().date;
    }
    return stack_;
  }

 private:
  // False for a package that is not tracked.
  bool add_pin(const Pin& pin, const std::string& where) {
    if (const auto tag = container_tag(pin)) return add_container(*tag);
    if (const auto kernels = kernels_in(pin)) {
      stack_.kernels.push_back(*kernels);
      return true;
    }
    const std::string name = pin.package == "nemo" ? "nemo-toolkit" : with_dashes(pin.package);
    const auto package = std::ranges::find(packages_, name, with_dashes);
    // In a list of Python's packages, ollama is the client.
    if (has_word("llama.cpp llama-cpp llama-cpp-python llama_cpp_python exllamav2", pin.package) ||
        (pin.package == "ollama" && where == "--with")) {
      stack_.programs.emplace_back(pin.package, pin.specifier);
      return true;
    }
    if (package == packages_.end()) return false;
    if (pin.specifier.empty()) return true;
    if (pin.specifier.starts_with('@')) {
      add_url(*package, pin.specifier.substr(1));
    } else if (pin.specifier.starts_with('=') && pin.specifier.find('*') == std::string::npos) {
      const std::string written(
          trim(pin.specifier.substr(std::min(pin.specifier.find_first_not_of('='), pin.specifier.size()))));
      const auto version = parse_version(written);
      if (!version) throw BadInput(text("'{}' is not a version of {}", written, *package), where);
      take(*package, written, *version, Stack::From::option);
    } else {
      add_range(*package, pin.specifier, where);
    }
    return true;
  }

  bool add_container(Version tag) {
    if (!tracks("megatron-core")) return false;
    tagged_ = &container_tagged(tag);
    if (parse_version(tagged_->tag) != Version{tag.major, tag.minor}) {
      stack_.notes.push_back(
          text("NeMo's container {}.{:02} is not known here, and counts as {}.", tag.major, tag.minor, tagged_->tag));
    }
    return true;
  }

  void fill_from(const Container& container, Stack::From from) {
    for (size_t i = 0; i < Container::packages.size(); ++i) {
      const std::string_view package = Container::packages[i];
      const auto version = parse_version(container.versions[i]);
      if (version && tracks(package) && !has(package)) stack_.packages.push_back({package, *version, from});
    }
  }

  // Each release of NeMo works with one of Megatron-Core, which its requirements do not name.
  void follow_nemo() {
    for (const std::string_view package : {"nemo-toolkit", "megatron-core"}) {
      if (!container_ && has(package)) container_ = &container_with(package, stack_[package].version);
    }
    fill_from(container_ ? *container_ : nemo_containers().back(),
              container_ ? Stack::From::required : Stack::From::newest);
  }

  // A tag names its release. A branch or a commit is nearest to the newest.
  void add_url(std::string_view package, const std::string& url) {
    const std::string reference = url.substr(url.rfind('@') + 1);
    const auto tag = reference.find('.') != std::string::npos ? parse_version(reference) : std::nullopt;
    const Version version = tag.value_or(releases_of(package).back().version);
    stack_.notes.push_back(
        text("{} from a URL counts as release {}. Name another with --with.", package, version.str()));
    take(package, version.str(), version, Stack::From::option);
  }

  void add_range(std::string_view package, const std::string& specifier, const std::string& where) {
    std::optional<Version> newest;
    for (const Release& release : releases_of(package)) {
      const auto allows = [&](const std::string& clause) { return satisfies(release.version, clause); };
      if (std::ranges::all_of(split(specifier, ","), allows)) newest = release.version;
    }
    if (!newest) throw BadInput(text("no release of {} since 2024 is {}", package, specifier), where);
    stack_.notes.push_back(text("{}{} counts as {}, the newest that it allows.", package, specifier, newest->str()));
    take(package, newest->str(), *newest, Stack::From::option);
  }

  void take(std::string_view package, const std::string& written, Version version, Stack::From from) {
    const auto releases = releases_of(package);
    if (package == "nemo-toolkit") {  // release candidates went into containers
      const auto containers = nemo_containers();
      const auto found = std::ranges::find(containers, written, [](const Container& one) { return one.versions[0]; });
      container_ = found == containers.end() ? nullptr : &*found;
    }
    if (version > releases.back().version) {
      stack_.notes.push_back(text("{} {} is newer than any known here, and gets the rules of {}.", package, written,
                                  releases.back().version.str()));
    } else if (version < releases.front().version) {
      stack_.notes.push_back(text("{} {} is older than any known here, and gets the rules of {}.", package, written,
                                  releases.front().version.str()));
    } else if (written.substr(0, written.find('+')).find_first_not_of("v0123456789.") != std::string::npos) {
      version = std::ranges::lower_bound(releases, version, {}, &Release::version)->version;
      stack_.notes.push_back(text("{} {} counts as the nearest release, {}.", package, written, version.str()));
    }
    std::erase_if(stack_.packages, [&](const Stack::Package& known) { return known.name == package; });
    stack_.packages.push_back({package, version, from});
  }

  bool tracks(std::string_view package) const { return std::ranges::count(packages_, package) > 0; }

  bool has(std::string_view package) const {
    return std::ranges::count(stack_.packages, package, &Stack::Package::name) > 0;
  }

  bool agrees(std::string_view package, Version version) const {
    return std::ranges::all_of(stack_.packages, [&](const Stack::Package& known) {
      return go_together(package, version, known.name, known.version);
    });
  }

  // When the highest package of the stack that is known came out.
  std::optional<int> anchor_date() const {
    for (const std::string_view package : packages_) {
      if (!has(package)) continue;
      const auto releases = releases_of(package);
      const auto after = std::ranges::upper_bound(releases, stack_[package].version, {}, &Release::version);
      return after == releases.begin() ? after->date : std::prev(after)->date;
    }
    return std::nullopt;
  }

  std::vector<std::string_view> packages_;
  const Container* tagged_ = nullptr;     // named, and not yet opened
  const Container* container_ = nullptr;  // the one that the job's NeMo came in
  Stack stack_;
};

}  // namespace

const Stack::Package& Stack::operator[](std::string_view name) const {
  for (const auto* list : {&packages, &unused}) {
    if (const auto found = std::ranges::find(*list, name, &Package::name); found != list->end()) return *found;
  }
  throw std::logic_error(text("{} is not in this framework's stack", name));
}

std::string_view name_of(Stack::From from) {
  constexpr std::array names{"option", "environment", "required", "newest", "script"};
  return names[static_cast<size_t>(from)];
}

Stack resolve_stack(const Request& request, Sources& sources, std::string_view framework,
                    const std::vector<Requirement>& installs) {
  Resolver resolver(framework);
  resolver.add_installs(installs);
  for (const std::string& option : request.with) resolver.add_option(option, sources);
  resolver.open_container();
  if (request.use_environment) resolver.add_installed(sources);
  return resolver.finish();
}

}  // namespace willfit
