#include "settings/settings.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

[[noreturn]] void refuse(const Settings::Setting& setting, std::string_view wanted, std::string_view hint = {}) {
  throw BadInput(text("{} must be {}, not {}.{}", setting.name, wanted, setting.value.quoted(), hint), setting.where);
}

// The words that transformers' argument parser takes for true and false.
std::optional<bool> as_flag(const Value& value) {
  if (const auto* flag = value.get<bool>()) return *flag;
  const auto* string = value.get<std::string>();
  const std::string word = string ? lower(trim(*string)) : value.quoted();
  if (has_word("true yes t y 1", word)) return true;
  if (has_word("false no f n 0", word)) return false;
  return std::nullopt;
}

std::optional<double> as_number(const Value& value) {
  if (const auto* integer = value.get<int64_t>()) return static_cast<double>(*integer);
  if (const auto* number = value.get<double>()) return std::isfinite(*number) ? std::optional(*number) : std::nullopt;
  const auto* string = value.get<std::string>();
  return string ? parse_number(trim(*string)) : std::nullopt;
}

bool is_at_or_below(std::string_view name, std::string_view key) {
  return name.starts_with(key) && (name.size() == key.size() || name[key.size()] == '.');
}

}  // namespace

void Settings::add(const std::string& key, const Value& value, const std::string& where) { add(key, value, where, 0); }

void Settings::add(const std::string& key, const Value& value, const std::string& file, int line) {
  remove(key);
  std::erase_if(settings_, [&](const Setting& above) { return !above.known && is_at_or_below(key, above.name); });
  if (const auto* entries = value.get<Value::Map>()) {
    for (const Value::Entry& entry : *entries) {
      add(key + "." + entry.key, entry.value, file, line > 0 ? entry.line : 0);
      if (line > 0 && !entry.value.get<Value::Map>()) settings_.back().block_where = text("{}:{}", file, line);
    }
  } else {
    settings_.push_back({{key, line > 0 ? text("{}:{}", file, line) : file}, value});
  }
}

void Settings::add(const Document& document) {
  const auto* entries = document.content.get<Value::Map>();
  if (!entries) {
    throw BadInput(document.content.is_null() ? "the file is empty"
                                              : "the file must hold settings as name: value, in one document",
                   document.name);
  }
  for (const Value::Entry& entry : *entries) add(entry.key, entry.value, document.name, entry.line);
}

void Settings::add_written(const std::string& key, const Value& value, const Provenance& provenance) {
  add(key, provenance.known ? value : Value(), provenance.where);
  for (Setting& setting : settings_) {
    if (!is_at_or_below(setting.name, key)) continue;
    setting.span = provenance.span;
    setting.origin = provenance.origin;
    setting.known = provenance.known;
  }
}

void Settings::add_beneath(const std::string& prefix, const Document& document) {
  Settings file;
  file.add(document);
  for (Setting& setting : file.settings_) {
    setting.name = prefix + "." + setting.name;
    const auto covers = [&](const std::string& key) { return is_at_or_below(setting.name, key); };
    if (!peek(setting.name) && std::ranges::none_of(forbidden_, covers)) settings_.push_back(setting);
  }
}

void Settings::translate(std::string_view inner, std::string_view own) { translations_.emplace_back(inner, own); }

std::string_view Settings::own_name(std::string_view key) const {
  for (const auto& [inner, own] : translations_) {
    if (inner == key) return own;
  }
  return key;
}

void Settings::rewrite(std::string_view key, const Value& value) {
  const Named setting = named(key);
  if (const Setting* written = peek(key); written && !written->known) return;
  add(setting.name, value, setting.where);
}

void Settings::set_default(std::string_view key, const Value& value) {
  if (const Setting* written = peek(key); written && (!written->known || !written->value.is_null())) return;
  add(std::string(own_name(key)), value, "");
  skip(key);
}

void Settings::drop_value(std::string_view key) {
  std::erase_if(settings_, [&](const Setting& setting) { return setting.name == key; });
}

void Settings::forbid(const std::string& key) {
  remove(key);
  forbidden_.push_back(key);
}

void Settings::remove(std::string_view key) {
  std::erase_if(settings_, [&](const Setting& setting) { return is_at_or_below(setting.name, key); });
}

const Settings::Setting* Settings::peek(std::string_view key) const {
  const auto found = std::ranges::find(settings_, own_name(key), &Setting::name);
  return found == settings_.end() ? nullptr : &*found;
}

const Settings::Setting* Settings::find(std::string_view key) const {
  for (const Setting& setting : settings_) {
    if (!setting.known && is_at_or_below(own_name(key), setting.name)) setting.asked = true;
  }
  const Setting* setting = peek(key);
  return setting && setting->known ? setting : nullptr;
}

void Settings::skip(std::string_view key) {
  for (Setting& setting : settings_) {
    if (setting.name == own_name(key)) setting.used = true;
  }
}

const Settings::Setting* Settings::use(std::string_view key) {
  skip(key);
  return has(key) ? find(key) : nullptr;
}

bool Settings::has(std::string_view key) const { return find(key) && !is_null(key); }

bool Settings::is_null(std::string_view key) const {
  const Setting* setting = find(key);
  if (!setting) return false;
  const auto* string = setting->value.get<std::string>();
  return setting->value.is_null() || (string && *string == "None");
}

bool Settings::is_on(std::string_view key) const {
  return std::ranges::any_of(settings_, [&](const Setting& setting) {
    if (!is_at_or_below(setting.name, own_name(key)) || !has(setting.name)) return false;
    const auto* string = setting.value.get<std::string>();
    const auto* list = setting.value.get<Value::List>();
    const bool empty = (string && string->empty()) || (list && list->empty());
    return !empty && as_flag(setting.value) != false && as_number(setting.value) != 0.0;
  });
}

Named Settings::named(std::string_view keys) const {
  const auto names = split(keys, " ");
  for (const std::string& key : names) {
    for (const Setting& setting : settings_) {
      if (is_at_or_below(setting.name, own_name(key))) return {std::string(own_name(key)), setting.where};
    }
  }
  return {std::string(own_name(names.front())), {}};
}

std::optional<bool> Settings::flag(std::string_view key) {
  const Setting* setting = use(key);
  if (!setting) return std::nullopt;
  if (const auto flag = as_flag(setting->value)) return flag;
  refuse(*setting, "true or false");
}

std::optional<int64_t> Settings::count(std::string_view key, int64_t least, int64_t most) {
  const Setting* setting = use(key);
  if (!setting) return std::nullopt;
  const auto number = as_number(setting->value);
  if (!number || *number != std::floor(*number) || *number < static_cast<double>(least) ||
      *number > static_cast<double>(most)) {
    refuse(*setting, text("a whole number from {} to {}", least, with_commas(most)));
  }
  return static_cast<int64_t>(*number);
}

std::optional<double> Settings::number(std::string_view key) {
  const Setting* setting = use(key);
  if (!setting) return std::nullopt;
  if (const auto number = as_number(setting->value)) return number;
  refuse(*setting, "a number");
}

std::optional<std::string> Settings::word(std::string_view key) {
  const Setting* setting = use(key);
  if (!setting) return std::nullopt;
  if (const auto* string = setting->value.get<std::string>()) return std::string(trim(*string));
  refuse(*setting, "a name");
}

std::optional<std::string> Settings::choice(std::string_view key, std::string_view allowed) {
  auto chosen = word(key);
  if (!chosen || has_word(allowed, *chosen)) return chosen;
  const auto names = split(allowed, " ");
  refuse(*find(key), names.size() > 6 ? "a known name" : "one of " + join(names, ", "), did_you_mean(*chosen, names));
}

std::string Settings::loose_choice(std::string_view key, std::string_view allowed) {
  const std::string written(trim(spelling(key)));
  std::string chosen = lower(written) == "false" ? "no" : lower(written);
  if (chosen.empty() || has_word(lower(allowed), chosen)) return chosen;
  refuse(*find(key), "one of " + join(split(allowed, " "), ", "), "");
}

std::vector<std::string> Settings::words(std::string_view key) {
  const Setting* setting = use(key);
  if (!setting) return {};
  const auto* list = setting->value.get<Value::List>();
  std::vector<std::string> result;
  for (const Value& item : list ? *list : Value::List{setting->value}) {
    const auto* string = item.get<std::string>();
    if (!string) refuse(*setting, "one or more names");
    result.push_back(*string);
  }
  return result;
}

std::string Settings::spelling(std::string_view key) {
  const Setting* setting = use(key);
  if (!setting) return {};
  const auto* string = setting->value.get<std::string>();
  return string ? *string : setting->value.quoted();
}

std::vector<Settings::Setting> Settings::below(std::string_view key) const {
  std::vector<Setting> result;
  std::ranges::copy_if(settings_, std::back_inserter(result), [&](const Setting& setting) {
    return setting.name != key && is_at_or_below(setting.name, key);
  });
  return result;
}

std::vector<Settings::Setting> Settings::unused() const {
  std::vector<Setting> result;
  std::ranges::copy_if(settings_, std::back_inserter(result),
                       [](const Setting& setting) { return !setting.used && setting.known; });
  return result;
}

std::vector<Settings::Setting> Settings::wanted() const {
  std::vector<Setting> result;
  std::ranges::copy_if(settings_, std::back_inserter(result), [](const Setting& setting) { return setting.asked; });
  return result;
}

}  // namespace willfit
