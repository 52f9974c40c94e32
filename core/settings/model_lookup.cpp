#include "settings/model_lookup.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

std::string without_owner(const std::string& name) { return name.substr(name.rfind('/') + 1); }

bool looks_like_path(const std::string& name) {
  return name.starts_with('.') || name.starts_with('/') || name.starts_with('~') || name.ends_with(".json") ||
         name.find('\\') != std::string::npos || std::ranges::count(name, '/') > 1;
}

std::string suggestions(const std::string& name, const std::vector<std::string>& known) {
  if (name.find('/') != std::string::npos) {
    if (std::string near = did_you_mean(name, known); !near.empty()) return near;
  }
  std::vector<std::string> short_names(known.size());
  std::ranges::transform(known, short_names.begin(), without_owner);
  return did_you_mean(without_owner(name), short_names);
}

}  // namespace

FoundModel find_model(const std::string& name, const std::string& where, Sources& sources) {
  if (lower(name).ends_with(".gguf"))
    throw NotModelled("a GGUF file is modelled only under llama.cpp and Ollama", where);
  if (auto config = sources.local_model(name)) return {name, *config};

  const std::vector<std::string> known = sources.known_models();
  std::vector<std::string> matches;
  for (const std::string& id : known) {
    if (lower(id) == lower(name) || lower(without_owner(id)) == lower(name)) matches.push_back(id);
  }
  if (matches.size() > 1) throw BadInput(text("'{}' could be {}", name, join(matches, " or ")), where);
  if (!matches.empty()) {
    auto config = sources.local_model(matches[0]);
    if (!config) config = sources.known_model(matches[0]);
    if (config) return {matches[0], *config};
  }

  std::string reason = "There is no config.json at that path.";
  if (!looks_like_path(name)) {
    const Document config = sources.hub_model(name);
    const auto* failure = config.content.get<std::string>();
    if (!failure) return {name, config};
    reason = *failure;
  }
  throw BadInput(text("the model '{}' was not found. {}{} --model takes a hub id, a folder or a config.json.", name,
                      reason, suggestions(name, known)),
                 where);
}

}  // namespace willfit
