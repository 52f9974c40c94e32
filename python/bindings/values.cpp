#include "values.h"

#include "base/error.h"

namespace willfit {
namespace {

namespace nb = nanobind;

// YAML's aliases can make a small file endless or enormous.
constexpr int deepest = 64;
constexpr int most_values = 1'000'000;

class Converter {
 public:
  explicit Converter(const std::string& where) : where_(where) {}

  Value convert(nb::handle object, int depth) {
    if (depth > deepest) throw BadInput("its values nest more than 64 deep", where_);
    if (++count_ > most_values) throw BadInput("it expands to over a million values", where_);
    if (object.is_none()) return {};
    if (nb::isinstance<nb::str>(object)) return from_python_string(object);
    if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
    if (int64_t integer = 0; nb::isinstance<nb::int_>(object) && nb::try_cast(object, integer)) return integer;
    if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
    if (nb::isinstance<nb::dict>(object)) return convert_map(nb::borrow<nb::dict>(object), depth);
    if (!nb::isinstance<nb::list>(object)) return from_python_string(object);
    Value::List list;
    for (const nb::handle item : object) list.push_back(convert(item, depth + 1));
    return list;
  }

 private:
  Value convert_map(const nb::dict& entries, int depth) {
    const bool is_plain = PyDict_CheckExact(entries.ptr());
    const auto lines = is_plain ? nb::dict() : nb::cast<nb::dict>(nb::getattr(entries, "lines", nb::dict()));
    Value::Map map;
    map.reserve(entries.size());
    for (const auto& [key, item] : entries) {
      const int line = !is_plain && lines.contains(key) ? nb::cast<int>(lines[key]) : 0;
      map.push_back({from_python_string(key), convert(item, depth + 1), line});
    }
    return map;
  }

  const std::string& where_;
  int count_ = 0;
};

}  // namespace

Value from_python(nb::handle object, const std::string& where) { return Converter(where).convert(object, 0); }

nb::object to_python(const Value& value) {
  if (const auto* flag = value.get<bool>()) return nb::cast(*flag);
  if (const auto* integer = value.get<int64_t>()) return nb::cast(*integer);
  if (const auto* number = value.get<double>()) return nb::cast(*number);
  if (const auto* string = value.get<std::string>()) return to_python_string(*string);
  if (const auto* items = value.get<Value::List>()) {
    nb::list list;
    for (const Value& item : *items) list.append(to_python(item));
    return list;
  }
  if (const auto* entries = value.get<Value::Map>()) {
    nb::dict dict;
    for (const Value::Entry& entry : *entries) dict[to_python_string(entry.key)] = to_python(entry.value);
    return dict;
  }
  return nb::none();
}

std::string from_python_string(nb::handle string) {
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(nb::str(string).ptr(), "utf-8", "surrogatepass"));
  if (!bytes.is_valid()) nb::raise_python_error();
  return {bytes.c_str(), bytes.size()};
}

nb::object to_python_string(const std::string& string) {
  nb::object decoded = nb::steal(PyUnicode_DecodeUTF8(string.data(), std::ssize(string), "surrogatepass"));
  if (!decoded.is_valid()) nb::raise_python_error();
  return decoded;
}

}  // namespace willfit
