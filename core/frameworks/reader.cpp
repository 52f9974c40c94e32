#include "frameworks/reader.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/pattern.h"
#include "base/text.h"
#include "frameworks/model_support.h"
#include "frameworks/slips.h"
#include "frameworks/stock_configs.h"
#include "models/causal_lm.h"
#include "models/families.h"
#include "scripts/shell/shell_text.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

// What a command gives is text, and a model's config has types.
Value as_in_json(const Value& value) {
  const auto* written = value.get<std::string>();
  if (!written) return value;
  if (has_word("true false", lower(*written))) return lower(*written) == "true";
  const auto number = parse_number(*written);
  if (!number) return value;
  const bool is_whole = std::abs(*number) < 1e15 && *number == std::floor(*number);
  return is_whole ? Value(static_cast<int64_t>(*number)) : Value(*number);
}

}  // namespace

std::optional<std::string> Reader::variable(const std::string& name) {
  const std::string key = "env." + name;
  if (settings.has(key)) return settings.spelling(key);
  return request.use_environment ? sources.variable(name) : std::nullopt;
}

bool Reader::has_kernels(std::string_view package) const {
  return std::ranges::count(out.stack.kernels, package) > 0 ||
         (request.use_environment && sources.installed_version(std::string(package)));
}

void Reader::need(std::string_view key, std::string_view example) {
  std::string change = text("--set {}={}", key, example);
  if (std::ranges::count(missing_, change) == 0) missing_.push_back(std::move(change));
}

void Reader::stop_if_missing() const {
  std::vector<std::string> changes = missing_;
  std::vector<std::string> unknown;
  for (const Settings::Setting& setting : settings.wanted()) {
    const std::string start = text("--set {}=", setting.name);
    const auto names_it = [&](const std::string& change) { return change.starts_with(start); };
    if (std::ranges::none_of(changes, names_it)) changes.push_back(start + "VALUE");
    unknown.push_back(text("{} ({})", setting.name, setting.where));
  }
  if (changes.empty()) return;
  std::string command = "willfit check " + join(changes, " ");
  for (const std::string& word : request.arguments) command += " " + shell_word(word);
  if (!unknown.empty()) {
    throw BadInput(
        text("only running the script would tell {}. Fill in the capitals:\n  {}", join(unknown, ", "), command));
  }
  std::vector<std::string> keys;
  keys.reserve(missing_.size());
  for (const std::string& change : missing_) keys.push_back(split(change, " =")[1]);
  if (const std::string slips = misspellings_of(keys, settings); !slips.empty()) {
    throw BadInput(text("{}If not, fill in the capitals:\n  {}", slips, command));
  }
  throw BadInput(text("the job leaves out what only you can know. Fill in the capitals:\n  {}", command));
}

void Reader::drop_unknown(std::span<const SettingSpan> spans) {
  for (const SettingSpan& span : spans) {
    const Named setting = settings.named(span.key);
    const Stack::Package& package = out.stack[span.package];
    if (setting.where.empty() || (package.version >= span.since && package.version < span.until)) continue;
    Objection objection{
        .setting = setting,
        .reason = text("{} {} has no {}, and refuses or ignores it.", package.name, package.version.str(), span.key),
        .fix = span.instead.empty() ? "Remove it." : text("Write {}.", span.instead)};
    if (package.assumed()) {
      objection.reason += " That version is only assumed, so the setting was counted.";
      objection.fix += text(" Or name your version: --with {}==...", package.name);
    } else {
      settings.remove(span.key);
    }
    out.ignored.push_back(objection);
  }
}

void Reader::refuse_methods(std::string_view keys) const {
  for (const std::string& key : split(keys, " ")) {
    if (settings.is_on(key)) throw NotModelled(text("{} is not modelled yet", key), settings.named(key).where);
  }
}

void Reader::read_model(std::string_view keys, std::string_view overrides) {
  const Named setting = settings.named(keys);
  if (const auto* given = settings.peek(setting.name); given && !given->known && !request.model.empty()) {
    settings.add(setting.name, request.model, "--model");
  }
  settings.skip(setting.name);
  const auto written = request.model.empty() ? settings.word(setting.name) : std::nullopt;
  if (request.model.empty() && (!written || written->empty())) {
    need(setting.name, "OWNER/MODEL");
    return;
  }
  const FoundModel found = request.model.empty() ? find_model(*written, setting.where, sources)
                                                 : find_model(request.model, "--model", sources);
  if (!found.config.content.get<Value::Map>()) {
    throw BadInput("a model's config must be a JSON object", found.config.name);
  }
  out.model = found.name;
  adapter = found.adapter;
  if (adapter) assume(text("The model is {}, which {} names as its base.", found.name, adapter->name));
  Value::Map config = *found.config.content.get<Value::Map>();
  for (const Settings::Setting& change :
       overrides.empty() ? std::vector<Settings::Setting>() : settings.below(overrides)) {
    const std::string key = change.name.substr(overrides.size() + 1);
    if (key.find('.') != std::string::npos) continue;
    settings.skip(change.name);
    config.push_back({key, as_in_json(change.value)});
  }
  const Value changed(config);
  job.architecture = read_architecture(ModelConfig(changed, found.config.name));
  settle_model_support(*this, found);
}

bool Reader::include(const std::string& key, const std::string& prefix) {
  const Named setting = settings.named(key);
  const std::string path = settings.word(key).value_or("");
  std::optional<Document> document = files.document(path);
  if (const size_t slash = setting.where.find_last_of("/\\"); !document && slash != std::string::npos) {
    document = files.document(setting.where.substr(0, slash + 1) + path);
  }
  if (!document) {
    document = stock_config(out.framework, path);
    if (!document) return false;
    assume(text("{} is not here, so it was taken to be the one that {} ships.", path, out.framework));
    document->name = setting.where;
  }
  settings.add_beneath(prefix, *document);
  return true;
}

std::vector<std::string> Reader::modules_matching(const std::string& pattern, const Named& setting, bool whole) const {
  if (out.model.empty()) return {};
  std::vector<std::string> paths = module_paths(job.architecture, job.code);
  try {
    const Pattern expression(pattern);
    std::erase_if(paths, [&](const std::string& path) {
      return whole ? !expression.matches(path) : !expression.matches_start(path + ".weight");
    });
  } catch (const BadInput& error) {
    throw BadInput(text("{}: {}", setting.name, error.what()), setting.where);
  }
  return paths;
}

}  // namespace willfit
