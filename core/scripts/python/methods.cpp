// The methods of strings, lists and dicts.
#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "scripts/python/operators.h"

namespace willfit::python {
namespace {

using Kind = Object::Kind;

std::vector<std::string> cut_at(const std::string& whole, const std::string& separator) {
  std::vector<std::string> pieces;
  size_t start = 0;
  for (size_t at = whole.find(separator); at != std::string::npos; at = whole.find(separator, start)) {
    pieces.push_back(whole.substr(start, at - start));
    start = at + separator.size();
  }
  pieces.push_back(whole.substr(start));
  return pieces;
}

Datum joined(Heap& heap, const std::vector<std::string>& pieces, const std::string& separator) {
  return pieces.size() * separator.size() > most_script_bytes ? Datum() : heap.string(join(pieces, separator));
}

// Fields without a format specification.
Datum format(Heap& heap, const std::string& pattern, const Contents& arguments) {
  std::string result;
  size_t next = 0;
  size_t start = 0;
  for (size_t open = pattern.find('{'); open != std::string::npos; open = pattern.find('{', start)) {
    const size_t close = pattern.find('}', open);
    if (close == std::string::npos || result.size() > most_script_bytes) return {};
    const std::string name = pattern.substr(open + 1, close - open - 1);
    const auto given = arguments.argument(name.empty() ? next++ : std::string::npos, name);
    const auto spelt = spelling_of(given.value_or(Datum()));
    if (!spelt) return {};
    result += pattern.substr(start, open - start) + *spelt;
    start = close + 1;
  }
  return heap.string(result + pattern.substr(start));
}

Datum has_affix(const std::string& self, bool at_start, const Datum& affixes) {
  for (const Datum& affix : items_of(affixes).value_or(std::vector{affixes})) {
    if (!affix.string()) return {};
    if (at_start ? self.starts_with(*affix.string()) : self.ends_with(*affix.string())) return Datum(true);
  }
  return Datum(false);
}

Datum join_items(Heap& heap, const std::string& separator, const Datum& iterable) {
  const auto items = items_of(iterable);
  if (!items) return {};
  std::vector<std::string> pieces;
  for (const Datum& item : *items) {
    if (!item.string()) return {};
    pieces.push_back(*item.string());
  }
  return joined(heap, pieces, separator);
}

Datum on_string(Heap& heap, const std::string& self, std::string_view name, const Contents& arguments) {
  const std::vector<Datum>& given = arguments.items;
  const Datum first = given.empty() ? Datum() : given.front();
  const bool has_text = first.string() && !first.string()->empty();
  if (name == "lower") return Datum(lower(self));
  if (name == "strip" && given.empty()) return Datum(trim(self));
  if (name == "format") return format(heap, self, arguments);
  if (name == "startswith" || name == "endswith") return has_affix(self, name == "startswith", first);
  if (name == "join") return join_items(heap, self, first);
  if (name == "replace" && given.size() == 2 && has_text && given[1].string()) {
    return joined(heap, cut_at(self, *first.string()), *given[1].string());
  }
  if (name == "split" && arguments.fields.empty() && (given.empty() || (given.size() == 1 && has_text))) {
    std::vector<Datum> items;
    for (const auto& piece : has_text ? cut_at(self, *first.string()) : split(self, " \t\n")) items.emplace_back(piece);
    return heap.list(items);
  }
  // A pathlib.Path is held as its text.
  return has_word("resolve absolute expanduser as_posix", name) ? Datum(self) : Datum();
}

void forget(Contents& contents) {
  contents = {.fields = std::move(contents.fields), .is_open = true};
  for (Field& field : contents.fields) field.value = Datum();
}

Datum on_list(Heap& heap, Object& self, std::string_view name, const Datum& first) {
  if (has_word("index count", name)) return {};
  Contents& list = heap.edit(self);
  const auto more = name == "extend" ? items_of(first) : std::vector{first};
  const auto equal = [&](const Datum& item) { return are_equal(item, first) == true; };
  if (has_word("append add extend", name)) {
    list.is_open = list.is_open || !more || std::ssize(list.items) + std::ssize(*more) > most_script_items;
    if (more && !list.is_open) list.items.insert(list.items.end(), more->begin(), more->end());
  } else if (const auto found = std::ranges::find_if(list.items, equal);
             name == "remove" && found != list.items.end()) {
    list.items.erase(found);
  } else {
    forget(list);
  }
  return {};
}

void update(Contents& dict, const Contents& arguments) {
  if (!arguments.items.empty()) {
    const Object* other = as(Kind::dict, arguments.items.front());
    if (!other || other->is_open) forget(dict);
    for (const Field& field : other ? other->fields : std::vector<Field>()) dict.put(field);
  }
  for (const Field& field : arguments.fields) dict.put(field);
  dict.is_open = dict.is_open || arguments.is_open;
}

Datum view_of(Heap& heap, const Datum& dict, std::string_view name) {
  auto items = items_of(dict);
  if (!items) return {};
  for (size_t i = 0; i < items->size() && name != "keys"; ++i) {
    const Datum& value = dict.object()->fields[i].value;
    (*items)[i] = name == "values" ? value : heap.list({(*items)[i], value});
  }
  return heap.list(*items);
}

Datum on_dict(Heap& heap, Object& self, std::string_view name, const Contents& arguments) {
  if (has_word("keys values items", name)) return view_of(heap, Datum(self), name);
  if (name == "update") {
    update(heap.edit(self), arguments);
    return Datum::none();
  }
  const auto key = spelling_of(arguments.argument(0, "key").value_or(Datum()));
  if (!key || !has_word("get pop setdefault", name)) {
    if (has_word("clear pop popitem setdefault", name)) forget(heap.edit(self));
    return {};
  }
  const Datum fallback = self.is_open ? Datum() : arguments.argument(1, "default").value_or(Datum::none());
  Datum found = self.field(*key) ? self.get(*key) : fallback;
  if (name == "pop") std::erase_if(heap.edit(self).fields, [&](const Field& field) { return field.name == *key; });
  if (name == "setdefault" && !self.field(*key)) heap.edit(self).put({*key, found, arguments.node});
  return found;
}

}  // namespace

Datum call_method(Heap& heap, const Datum& self, std::string_view name, const Contents& arguments) {
  if (self.string()) return on_string(heap, *self.string(), name, arguments);
  Object* object = self.object();
  if (!object) return {};
  if (name == "copy") {
    Object& copy = heap.make(object->kind, object->name);
    static_cast<Contents&>(copy) = *object;
    copy.parent = object->parent;
    copy.base = object->base;
    return Datum(copy);
  }
  if (object->kind == Kind::dict) return on_dict(heap, *object, name, arguments);
  return on_list(heap, *object, name, arguments.items.empty() ? Datum() : arguments.items.front());
}

}  // namespace willfit::python
