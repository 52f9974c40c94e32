#include "scripts/python/datum.h"

#include <algorithm>

#include "base/text.h"

namespace willfit::python {
namespace {

using Kind = Object::Kind;

// Lists can hold themselves, so a value has a size.
constexpr int most_values = 2000;

std::optional<std::string> dtype_of(const Object& object) {
  if (object.kind != Kind::name || object.owner() != "torch") return std::nullopt;
  const std::string_view name = object.last();
  if (name == "half") return "float16";
  if (name == "float") return "float32";
  if (has_word("bfloat16 float16 float32 float64 int8 uint8 float8_e4m3fn float8_e5m2", name)) return std::string(name);
  return std::nullopt;
}

std::optional<Value> convert(const Datum& datum, int& room) {
  room -= 1 + (datum.string() ? static_cast<int>(datum.string()->size() / 64) : 0);
  if (room < 0) return std::nullopt;
  if (datum.constant()) return *datum.constant();
  const Object* object = datum.object();
  if (!object || object->is_open) return std::nullopt;
  if (const auto dtype = dtype_of(*object)) return Value(*dtype);
  if (object->kind == Kind::name && has_word("OptimizerNames IntervalStrategy SaveStrategy", object->owner())) {
    return Value(lower(object->last()));
  }
  if (object->kind == Kind::list) {
    Value::List items;
    for (const Datum& item : object->items) {
      const auto value = convert(item, room);
      if (!value) return std::nullopt;
      items.push_back(*value);
    }
    return Value(items);
  }
  if (object->kind != Kind::dict) return std::nullopt;
  Value::Map entries;
  for (const Field& field : object->fields) {
    const auto value = convert(field.value, room);
    if (!value) return std::nullopt;
    entries.push_back({field.name, *value});
  }
  return Value(entries);
}

// A library's function may return anything. Its classes, and their loaders, give objects.
bool is_surely_an_object(const Datum& datum) {
  const Object* object = datum.object();
  if (!object) return false;
  if (object->kind == Kind::name) return dtype_of(*object).has_value();
  if (object->kind != Kind::call) return true;
  const std::string_view name = object->last();
  return has_word("from_pretrained from_config get_peft_model", name) ||
         (!name.empty() && name[0] >= 'A' && name[0] <= 'Z');
}

bool are_same(const Value& left, const Value& right) {
  const auto* first = left.get<Value::List>();
  const auto* second = right.get<Value::List>();
  if (first && second) return std::ranges::equal(*first, *second, are_same);
  const auto* entries = left.get<Value::Map>();
  const auto* others = right.get<Value::Map>();
  if (!entries || !others) return left.quoted() == right.quoted();
  return entries->size() == others->size() && std::ranges::all_of(*entries, [&](const Value::Entry& entry) {
           const Value* other = right.find(entry.key);
           return other && are_same(entry.value, *other);
         });
}

}  // namespace

std::optional<int64_t> Datum::integer() const {
  if (!constant_) return std::nullopt;
  if (const auto* flag = constant_->get<bool>()) return *flag ? 1 : 0;
  const auto* integer = constant_->get<int64_t>();
  return integer ? std::optional(*integer) : std::nullopt;
}

std::optional<double> Datum::number() const {
  if (const auto whole = integer()) return static_cast<double>(*whole);
  const auto* number = constant_ ? constant_->get<double>() : nullptr;
  return number ? std::optional(*number) : std::nullopt;
}

const Field* Contents::field(std::string_view name) const {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

Datum Contents::get(std::string_view name) const {
  const Field* found = field(name);
  return found ? found->value : Datum();
}

std::optional<Datum> Contents::argument(size_t position, std::string_view keyword) const {
  if (position < items.size()) return items[position];
  return field(keyword) ? std::optional(get(keyword)) : std::nullopt;
}

void Contents::put(Field field) {
  const auto found = std::ranges::find(fields, field.name, &Field::name);
  (found == fields.end() ? fields.emplace_back() : *found) = std::move(field);
}

std::string_view Object::last() const { return std::string_view(name).substr(name.rfind('.') + 1); }

std::string_view Object::owner() const {
  const size_t dot = name.rfind('.');
  const std::string_view before = std::string_view(name).substr(0, dot == std::string::npos ? 0 : dot);
  return before.substr(before.rfind('.') + 1);
}

std::string_view Object::package() const { return std::string_view(name).substr(0, name.find('.')); }

Object* as(Kind kind, const Datum& datum) {
  return datum.object() && datum.object()->kind == kind ? datum.object() : nullptr;
}

Object* call_behind(const Datum& datum) {
  const Object* instance = as(Kind::instance, datum);
  return instance ? instance->base : as(Kind::call, datum);
}

std::optional<bool> truth_of(const Datum& datum) {
  if (datum.is_none()) return false;
  if (const auto number = datum.number()) return *number != 0;
  if (datum.string()) return !datum.string()->empty();
  const Object* object = datum.object();
  if (object && (object->kind == Kind::list || object->kind == Kind::dict)) {
    if (!object->items.empty() || !object->fields.empty()) return true;
    return object->is_open ? std::nullopt : std::optional(false);
  }
  return is_surely_an_object(datum) ? std::optional(true) : std::nullopt;
}

std::optional<bool> are_equal(const Datum& left, const Datum& right) {
  if (left.object() && left.object() == right.object()) return true;
  if (left.number() && right.number()) return left.number() == right.number();
  if ((left.constant() && is_surely_an_object(right)) || (right.constant() && is_surely_an_object(left))) return false;
  const auto first = value_of(left);
  const auto second = value_of(right);
  return first && second ? std::optional(are_same(*first, *second)) : std::nullopt;
}

std::optional<std::string> spelling_of(const Datum& datum) {
  if (datum.string()) return *datum.string();
  if (datum.is_none()) return "None";
  if (const auto dtype = datum.object() ? dtype_of(*datum.object()) : std::nullopt) return "torch." + *dtype;
  const Value* constant = datum.constant();
  if (!constant) return std::nullopt;
  if (const auto* flag = constant->get<bool>()) return *flag ? "True" : "False";
  const std::string digits = constant->quoted();
  return constant->get<double>() && digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

std::optional<Value> value_of(const Datum& datum) {
  int room = most_values;
  return convert(datum, room);
}

}  // namespace willfit::python
