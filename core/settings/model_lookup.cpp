#include "settings/model_lookup.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

constexpr const char* adapter_file = "adapter_config.json";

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

FoundModel with_side_files(const std::string& name, const Document& config, bool on_hub, Sources& sources) {
  const auto* entries = config.content.get<Value::Map>();
  if (!entries || config.content.find("quantization_config") || config.content.find("peft_type")) return {name, config};
  const auto modelopt = sources.model_file(name, "hf_quant_config.json", on_hub);
  if (!modelopt) return {name, config};
  Value::Map joined = *entries;
  joined.push_back({"hf_quant_config", modelopt->content});
  return {name, {config.name, joined}};
}

// The config may be an adapter's.
FoundModel find_config(const std::string& name, const std::string& where, Sources& sources) {
  if (lower(name).ends_with(".gguf"))
    throw NotModelled("a GGUF file is modelled only under llama.cpp and Ollama", where);
  if (auto config = sources.local_model(name)) return with_side_files(name, *config, false, sources);
  if (auto adapter = sources.model_file(name, adapter_file, false)) return {name, *adapter};

  const std::vector<std::string> known = sources.known_models();
  std::vector<std::string> matches;
  for (const std::string& id : known) {
    if (lower(id) == lower(name) || lower(without_owner(id)) == lower(name)) matches.push_back(id);
  }
  if (matches.size() > 1) throw BadInput(text("'{}' could be {}", name, join(matches, " or ")), where);
  if (!matches.empty()) {
    if (auto config = sources.local_model(matches[0])) return with_side_files(matches[0], *config, false, sources);
    if (auto config = sources.known_model(matches[0])) return {matches[0], *config};
  }

  std::string reason = "There is no config.json at that path.";
  if (!looks_like_path(name)) {
    const Document config = sources.hub_model(name);
    const auto* failure = config.content.get<std::string>();
    if (!failure) return with_side_files(name, config, true, sources);
    reason = *failure;
    // Any other failure would only repeat, and may take seconds.
    const auto adapter =
        reason.ends_with("has no config.json.") ? sources.model_file(name, adapter_file, true) : std::nullopt;
    if (adapter) return {name, *adapter};
  }
  throw BadInput(text("the model '{}' was not found. {}{} --model takes a hub id, a folder or a config.json.", name,
                      reason, suggestions(name, known)),
                 where);
}

bool is_adapter(const Document& config) {
  return config.content.find("peft_type") && !config.content.find("model_type");
}

}  // namespace

std::optional<Document> find_adapter(const std::string& name, Sources& sources) {
  if (auto found = sources.model_file(name, adapter_file, false)) return found;
  const bool may_be_on_hub = !looks_like_path(name) && name.find('/') != std::string::npos;
  return may_be_on_hub ? sources.model_file(name, adapter_file, true) : std::nullopt;
}

FoundModel find_model(const std::string& name, const std::string& where, Sources& sources) {
  FoundModel found = find_config(name, where, sources);
  if (!is_adapter(found.config)) return found;
  const Value* base = found.config.content.find("base_model_name_or_path");
  const auto* base_name = base ? base->get<std::string>() : nullptr;
  if (!base_name || base_name->empty()) {
    throw BadInput("the adapter does not name its base model in base_model_name_or_path", found.config.name);
  }
  FoundModel model = find_config(*base_name, found.config.name, sources);
  if (is_adapter(model.config)) {
    throw BadInput(text("the adapter's base model, '{}', is itself an adapter", *base_name), found.config.name);
  }
  model.adapter = std::move(found.config);
  return model;
}

}  // namespace willfit
