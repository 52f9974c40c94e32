#include "settings/interpolation.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/scoped.h"
#include "base/text.h"

namespace willfit {
namespace {

constexpr int deepest = 100;
constexpr size_t most_bytes = 4ULL << 20;  // of all that references come to

// The first of these signs outside quotes and brackets, or the end.
size_t find_outside(std::string_view written, std::string_view signs) {
  int depth = 0;
  char quote = 0;
  for (size_t i = 0; i < written.size(); ++i) {
    const char letter = written[i];
    if (quote != 0) {
      if (letter == quote) quote = 0;
    } else if (depth == 0 && signs.find(letter) != std::string_view::npos) {
      return i;
    } else if (letter == '\'' || letter == '"') {
      quote = letter;
    } else {
      depth += (letter == '{' || letter == '[') - (letter == '}' || letter == ']');
    }
  }
  return written.size();
}

std::vector<std::string_view> split_outside(std::string_view written) {
  std::vector<std::string_view> pieces;
  while (!trim(written).empty()) {
    const size_t comma = find_outside(written, ",");
    pieces.push_back(trim(written.substr(0, comma)));
    written.remove_prefix(std::min(comma + 1, written.size()));
  }
  return pieces;
}

Value parse_nested(std::string_view written, int depth) {
  const auto is_between = [&](char open, char close) {
    return written.size() > 1 && written.front() == open && written.back() == close && depth < deepest;
  };
  const auto inside = [&] { return written.substr(1, written.size() - 2); };
  if (is_between('\'', '\'') || is_between('"', '"')) return inside();
  if (is_between('[', ']')) {
    Value::List items;
    for (const std::string_view item : split_outside(inside())) items.push_back(parse_nested(item, depth + 1));
    return items;
  }
  if (!is_between('{', '}')) return lower(written) == "null" ? Value() : Value(written);
  Value::Map entries;
  for (const std::string_view entry : split_outside(inside())) {
    const size_t colon = find_outside(entry, ":");
    entries.push_back({std::string(trim(entry.substr(0, colon))),
                       parse_nested(trim(entry.substr(std::min(colon + 1, entry.size()))), depth + 1)});
  }
  return entries;
}

std::string spelt(const Value& value) {
  const auto* string = value.get<std::string>();
  return string ? *string : value.quoted();
}

bool has_reference(const Value& value) {
  if (const auto* list = value.get<Value::List>()) return std::ranges::any_of(*list, has_reference);
  return spelt(value).find("${") != std::string::npos;
}

size_t size_of(const Value& value) {
  size_t bytes = sizeof(Value) + spelt(value).size();
  if (const auto* list = value.get<Value::List>()) {
    for (const Value& item : *list) bytes += size_of(item);
  } else if (const auto* entries = value.get<Value::Map>()) {
    for (const Value::Entry& entry : *entries) bytes += entry.key.size() + size_of(entry.value);
  }
  return bytes;
}

// NeMo, its launcher and NeMo RL register these.
std::optional<Value> calculate(std::string_view name, const Value::List& arguments) {
  if (arguments.size() != 2) return std::nullopt;
  const auto left = parse_number(spelt(arguments[0]));
  const auto right = parse_number(spelt(arguments[1]));
  if (!left || !right) return std::nullopt;
  double result = NAN;
  if (name == "multiply" || name == "mul") result = *left * *right;
  if (name == "div") result = *left / *right;
  if (name == "max") result = std::max(*left, *right);
  if (name == "sum") result = *left + *right;
  if (name == "divide_ceil") result = std::ceil(*left / *right);
  if (name == "divide_floor") result = std::floor(*left / *right);
  if (!(std::abs(result) < 1e18)) return std::nullopt;
  return result == std::floor(result) ? Value(static_cast<int64_t>(result)) : Value(result);
}

class Interpolator {
 public:
  Interpolator(const Settings& settings, const std::string& group, const Variables& variables)
      : settings_(settings), group_(group), variables_(variables) {}

  Value value_of(const Settings::Setting& setting) {
    if (const auto done = done_.find(setting.name); done != done_.end()) return done->second;
    if (const auto first = std::ranges::find(chain_, setting.name); first != chain_.end()) {
      throw BadInput(text("${{...}} goes round in a circle: {} -> {}. Give one of them a value",
                          join({first, chain_.end()}, " -> "), setting.name),
                     setting.where);
    }
    const Scoped placed(where_, setting.where);
    chain_.push_back(setting.name);
    const Value value = expand(setting.value);
    chain_.pop_back();
    return done_[setting.name] = value;
  }

 private:
  Value expand(const Value& value) {
    if (const auto* string = value.get<std::string>()) return expand_text(*string);
    const auto* list = value.get<Value::List>();
    if (!list) return value;
    Value::List items;
    for (const Value& item : *list) items.push_back(expand(item));
    return items;
  }

  Value expand_text(std::string_view written) {
    const Scoped deeper(depth_, depth_ + 1);
    if (depth_ > deepest) throw BadInput(text("${{...}} is nested more than {} deep", deepest), where_);
    std::string result;
    for (std::string_view rest = written;;) {
      const size_t start = rest.find("${");
      if (start == std::string_view::npos) return result + std::string(rest);
      const size_t length = find_outside(rest.substr(start + 2), "}");
      const std::string_view whole = rest.substr(start, length + 3);
      const bool is_text = (start > 0 && rest[start - 1] == '\\') || whole.size() < length + 3;
      const Value value = is_text ? Value(whole) : evaluate(trim(whole.substr(2, length))).value_or(whole);
      bytes_ += size_of(value);
      if (bytes_ > most_bytes) throw BadInput("${...} makes more text than a config holds", where_);
      if (whole.size() == written.size()) return value;  // alone, it keeps its type
      result += std::string(rest.substr(0, start)) + spelt(value);
      rest.remove_prefix(start + whole.size());
    }
  }

  std::optional<Value> evaluate(std::string_view inside) {
    const size_t colon = find_outside(inside, ":");
    if (colon == inside.size()) return look_up(spelt(expand_text(inside)));
    const std::string_view name = trim(inside.substr(0, colon));
    Value::List arguments;
    for (const std::string_view argument : split_outside(inside.substr(colon + 1))) {
      arguments.push_back(expand(parse_override(argument)));
    }
    if (arguments.empty()) return std::nullopt;
    if (name == "oc.decode") return parse_override(spelt(arguments.front()));
    if (!has_word("oc.env oc.select", name)) return calculate(name, arguments);
    const std::string key = spelt(arguments.front());
    if (auto found = name == "oc.env" ? std::optional<Value>(variables_(key)) : look_up(key)) return found;
    if (arguments.size() < 2) return std::nullopt;
    return arguments[1];
  }

  std::optional<Value> look_up(const std::string& key) {
    if (!key.starts_with('.')) {
      if (auto found = find(key)) return found;
      return key.starts_with(group_ + ".") ? find(key.substr(group_.size() + 1)) : std::nullopt;
    }
    const size_t dots = std::min(key.find_first_not_of('.'), key.size());
    std::vector<std::string> path = split(chain_.back(), ".");
    if (dots > path.size()) return std::nullopt;
    path.resize(path.size() - dots);
    path.push_back(key.substr(dots));
    return find(join(path, "."));
  }

  std::optional<Value> find(const std::string& key) {
    if (const Settings::Setting* setting = settings_.peek(key)) {
      if (!setting->known || spelt(setting->value) == "???") return std::nullopt;
      return value_of(*setting);
    }
    Value::Map block;
    for (const Settings::Setting& setting : settings_.below(key)) {
      block.push_back({setting.name.substr(key.size() + 1), value_of(setting)});
    }
    if (block.empty()) return std::nullopt;
    return Value(block);
  }

  const Settings& settings_;
  const std::string& group_;
  const Variables& variables_;
  std::map<std::string, Value> done_;
  std::vector<std::string> chain_;  // the settings being worked out, outermost first
  std::string where_;
  int depth_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

Value parse_override(std::string_view written) { return parse_nested(trim(written), 0); }

void interpolate(Settings& settings, const std::string& group, const Variables& variables) {
  const Settings written = settings;
  Interpolator interpolator(written, group, variables);
  for (const Settings::Setting& setting : written.all()) {
    if (setting.name.starts_with("env.") || !has_reference(setting.value)) continue;
    settings.add_written(setting.name, interpolator.value_of(setting),
                         {.where = setting.where, .span = setting.span, .origin = Provenance::Origin::variable});
  }
}

}  // namespace willfit
