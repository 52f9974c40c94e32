#include "scripts/python/options.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"

namespace willfit::python {
namespace {

bool is_flag(const Word& word) { return word.text.starts_with('-') && !parse_number(word.text); }

bool mentions(const Syntax& annotation, std::string_view type) {
  return annotation.text() == type ||
         std::ranges::any_of(annotation.children, [&](const Syntax& part) { return mentions(part, type); });
}

// As a parser that knows the flag's type would read it.
Datum guess(const std::string& word) {
  if (has_word("true yes false no", lower(word)) && word != "no") return Datum(has_word("true yes", lower(word)));
  if (word == "None") return Datum::none();
  const auto number = parse_number(word);
  if (!number) return Datum(word);
  const bool is_whole = word.find_first_of(".eE") == std::string::npos && std::abs(*number) < 1e15;
  return is_whole ? Datum(static_cast<int64_t>(*number)) : Datum(*number);
}

std::string key_of(std::string flag) {
  flag.erase(0, flag.find_first_not_of('-'));
  std::ranges::replace(flag, '-', '_');
  return flag;
}

std::string action_of(const Object& declaration) {
  const Datum action = declaration.get("action");
  return action.object() ? std::string(action.object()->last()) : spelling_of(action).value_or("store");
}

bool takes_several(const Object& declaration) {
  return declaration.field("nargs") && spelling_of(declaration.get("nargs")) != "?";
}

// None unless all are known.
std::vector<std::string> spellings_of(const Object& declaration) {
  std::vector<std::string> spellings;
  for (const Datum& item : declaration.items) {
    if (!item.string()) return {};
    spellings.push_back(*item.string());
  }
  return spellings;
}

// A value with no expression came from a flag, and stays.
void set_defaults(const Object& declaration, Contents& options) {
  for (const Field& field : declaration.fields) {
    if (!options.field(field.name) || options.field(field.name)->written) options.put(field);
  }
}

Field default_of(const Object& declaration, const std::string& name) {
  if (const Field* written = declaration.field("default")) return {name, written->value, written->written};
  const std::string action = action_of(declaration);
  if (has_word("store_true store_false", action)) return {name, Datum(action == "store_false"), declaration.node};
  const bool is_required = truth_of(declaration.get("required")) == true ||
                           (!declaration.items.front().string()->starts_with('-') && !declaration.field("nargs"));
  return {name, is_required ? Datum() : Datum::none(), declaration.node};
}

}  // namespace

Datum Options::argv() {
  std::vector<Datum> words;
  words.reserve(arguments_.size());
  for (const Word& word : arguments_) words.push_back(word.provenance.known ? Datum(word.text) : Datum());
  return heap_.list(words);
}

void Options::take(const std::string& name) {
  const Settings::Setting* setting = settings_.peek(name);
  if (!setting || setting->where != "--set") taken.push_back(name);
}

void Options::note(const std::string& name, const Datum& value, const Syntax& declaration) {
  declared.put({name, value, &declaration});
}

Datum Options::from_setting(const Settings::Setting& setting, bool is_text) {
  if (!setting.known) return {};
  const auto* word = setting.value.get<std::string>();
  return word && !is_text ? guess(*word) : heap_.from_value(setting.value, nullptr);
}

std::optional<Datum> Options::given(const std::string& name, const Syntax& annotation, bool is_own) {
  const Settings::Setting* setting = settings_.peek(name);
  if (!setting) return std::nullopt;
  if (is_own) take(name);
  const Datum value = from_setting(*setting, mentions(annotation, "str"));
  if (mentions(annotation, "bool") && value.string()) return Datum(has_word("t y", lower(*value.string())));
  const bool is_list = mentions(annotation, "list") || mentions(annotation, "List");
  return is_list && value.constant() ? heap_.list({value}) : value;
}

Contents Options::all_given() {
  Contents all;
  for (const Settings::Setting& setting : settings_.all()) {
    if (setting.name.find('.') == std::string::npos) all.put({setting.name, from_setting(setting, false)});
  }
  return all;
}

Datum Options::convert(const Object& declaration, const Word& word) {
  if (!word.provenance.known) return {};
  const Object* type = declaration.get("type").object();
  if (!type || has_word("str Path", type->last())) return Datum(word.text);
  if (type->last() == "bool") return Datum(!word.text.empty());  // also for "False"
  const Datum value = word.text == "no" ? Datum(false) : guess(word.text);
  // A converter of the script's own is taken for the usual one, of words to true and false.
  return value.string() && type->kind == Object::Kind::function ? Datum() : value;
}

std::optional<Datum> Options::from_flags(const Object& declaration, const std::vector<std::string>& spellings) {
  const std::string action = action_of(declaration);
  std::optional<Datum> found;
  for (size_t i = 1; i < arguments_.size(); ++i) {
    const Word& word = arguments_[i];
    const size_t equals = word.text.find('=');
    const std::string flag = word.text.substr(0, equals);
    const bool is_negated = action == "BooleanOptionalAction" && flag.starts_with("--no-");
    if (std::ranges::count(spellings, is_negated ? "--" + flag.substr(5) : flag) == 0) continue;
    const std::string key = key_of(flag);
    take(key);
    if (key.starts_with("no_")) take(key.substr(3));

    std::vector<Datum> values;
    if (equals != std::string::npos)
      values.push_back(convert(declaration, {word.text.substr(equals + 1), word.provenance}));
    for (size_t next = i + 1; next < arguments_.size() && !is_flag(arguments_[next]); ++next) {
      values.push_back(convert(declaration, arguments_[next]));
    }
    if (has_word("store_true store_false BooleanOptionalAction", action)) {
      found = Datum(action != "store_false" && !is_negated);
    } else if (action == "store" && takes_several(declaration)) {
      found = heap_.list(values);
    } else {
      found = action == "store" && !values.empty() ? values.front() : declaration.get("const");
    }
  }
  return found;
}

// Only those before the first flag: after it, a word may be that flag's value.
std::optional<Datum> Options::from_position(const Object& declaration, size_t position) {
  const auto end = std::ranges::find_if(arguments_, is_flag);
  if (std::cmp_greater_equal(position, end - arguments_.begin())) return std::nullopt;
  return takes_several(declaration) ? Datum() : convert(declaration, arguments_[position]);
}

Datum Options::parse(const std::vector<const Object*>& declarations) {
  Object& options = heap_.make(Object::Kind::instance);
  size_t position = 0;
  for (const Object* declaration : declarations) {
    if (declaration->last() == "set_defaults") set_defaults(*declaration, options);
    const std::vector<std::string> spellings = spellings_of(*declaration);
    if (spellings.empty()) continue;
    const auto longest = std::ranges::find_if(spellings, [](const std::string& one) { return one.starts_with("--"); });
    const std::string name = spelling_of(declaration->get("dest"))
                                 .value_or(key_of(longest == spellings.end() ? spellings.front() : *longest));
    auto value = spellings.front().starts_with('-') ? from_flags(*declaration, spellings)
                                                    : from_position(*declaration, ++position);
    const Settings::Setting* change = settings_.peek(name);
    if (change && change->where == "--set") value = from_setting(*change, false);
    if (value) {
      options.put({name, *value});
    } else if (!options.field(name)) {
      options.put(default_of(*declaration, name));
    }
    note(name, options.get(name), *declaration->node);
  }
  return Datum(options);
}

}  // namespace willfit::python
