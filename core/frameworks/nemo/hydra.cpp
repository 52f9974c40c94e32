#include "frameworks/nemo/hydra.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/text.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

constexpr int deepest_defaults = 8;

Provenance provenance_of(const Settings::Setting& setting) {
  return {.where = setting.where, .span = setting.span, .origin = setting.origin, .known = setting.known};
}

bool is_override(const std::string& word) {
  const std::string key = word.substr(0, word.find('='));
  const auto in_key = [](unsigned char letter) {
    return std::isalnum(letter) || std::string_view("_.+~@/").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return std::ranges::all_of(key, in_key) && (key.size() < word.size() || (key.starts_with('~') && key[1] != '/'));
}

bool is_changed(const Request& request, const std::string& key) {
  return std::ranges::any_of(
      request.set, [&](const Value::Entry& change) { return key == change.key || key.starts_with(change.key + "."); });
}

// Words that follow a flag were taken for its values.
std::vector<std::string> take_from_flags(Settings& settings, const Command& command) {
  std::vector<std::string> found;
  for (const Value::Entry& flag : command.flags) {
    const auto* list = flag.value.get<Value::List>();
    Value::List own;
    for (const Value& item : list ? *list : Value::List{flag.value}) {
      const auto* word = item.get<std::string>();
      if (word && is_override(*word)) {
        found.push_back(*word);
      } else {
        own.push_back(item);
      }
    }
    if (own.size() < 2 && settings.named(flag.key).where != "--set") {
      settings.rewrite(flag.key, own.empty() ? Value(true) : own.front());
    }
  }
  return found;
}

bool add_config(Reader& reader, const std::string& path, const std::string& root, int depth);

void add_listed(Reader& reader, const Settings::Setting& list, const std::string& root, int depth) {
  const auto* several = list.value.get<Value::List>();
  const Value::List entries = several ? *several : Value::List{list.value};  // NeMo RL takes one name too
  if (depth > deepest_defaults) return;
  const std::string folder = folder_of(list.where.substr(0, list.where.rfind(':')));
  for (const Value& entry : std::views::reverse(entries)) {
    const auto* name = entry.get<std::string>();  // a group's file lies below a key of its own, and sizes nothing
    if (!name || *name == "_self_" || add_config(reader, join_path(folder, *name), root, depth + 1)) continue;
    reader.assume(
        text("{}, among the defaults at {}, is not here, so it was taken to set nothing.", *name, list.where));
  }
}

bool add_config(Reader& reader, const std::string& path, const std::string& root, int depth) {
  const auto document =
      reader.files.document(path.ends_with(".yaml") || path.ends_with(".yml") ? path : path + ".yaml");
  if (!document) return false;
  const Settings file = add_beneath_all(reader, *document, root);
  if (const Settings::Setting* list = file.peek("defaults")) add_listed(reader, *list, root, depth);
  return true;
}

}  // namespace

Settings add_beneath_all(Reader& reader, const Document& document, const std::string& root) {
  Settings file;
  file.add(document);
  for (const Settings::Setting& setting : file.all()) {
    const std::string key = root + setting.name;
    if (reader.settings.named(key).where.empty() && !is_changed(reader.request, key)) {
      reader.settings.add_written(key, setting.value, provenance_of(setting));
    }
  }
  return file;
}

void apply_overrides(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  std::vector<std::string> words;
  std::ranges::copy_if(command.program, std::back_inserter(words), is_override);
  std::ranges::copy(take_from_flags(settings, command), std::back_inserter(words));
  for (const std::string& word : words) {
    const std::string marked = word.substr(0, word.find('='));
    const std::string key = marked.substr(std::min(marked.find_first_not_of("+~"), marked.size()));
    if (marked != key) settings.remove(marked);
    if (is_changed(reader.request, key)) continue;
    const auto written = std::ranges::find(command.in_script, word, &Word::text);
    const Provenance provenance =
        written == command.in_script.end() ? Provenance{.where = "the command"} : written->provenance;
    settings.add_written(key, word.starts_with('~') ? Value() : parse_override(word.substr(marked.size() + 1)),
                         provenance);
  }
}

bool add_config(Reader& reader, const std::string& path, const std::string& root) {
  return add_config(reader, path, root, 0);
}

void add_defaults_list(Reader& reader, const std::string& root) {
  if (const Settings::Setting* list = reader.settings.peek("defaults")) {
    add_listed(reader, Settings::Setting(*list), root, 0);  // a copy, since adding settings moves them
  }
}

void move_setting(Settings& settings, const std::string& from, const std::string& to) {
  std::vector<Settings::Setting> moved = settings.below(from);
  if (const Settings::Setting* own = settings.peek(from)) moved.push_back(*own);
  settings.remove(from);
  for (const Settings::Setting& setting : moved) {
    const std::string key = to + setting.name.substr(from.size());
    if (!settings.peek(key) || setting.where == "--set")
      settings.add_written(key, setting.value, provenance_of(setting));
  }
}

}  // namespace willfit
