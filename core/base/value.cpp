#include "base/value.h"

#include <utility>

#include "base/text.h"

namespace willfit {

Value::Value() = default;
Value::Value(bool flag) : data_(flag) {}
Value::Value(int64_t integer) : data_(integer) {}
Value::Value(int integer) : data_(int64_t{integer}) {}
Value::Value(double number) : data_(number) {}
Value::Value(std::string string) : data_(std::move(string)) {}
Value::Value(std::string_view string) : data_(std::string(string)) {}
Value::Value(const char* string) : data_(std::string(string)) {}
Value::Value(List list) : data_(std::move(list)) {}
Value::Value(Map map) : data_(std::move(map)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Value* Value::find(std::string_view key) const {
  const Value* found = nullptr;
  if (const auto* map = get<Map>()) {
    for (const Entry& entry : *map) {
      if (entry.key == key) found = &entry.value;
    }
  }
  return found;
}

std::string Value::quoted() const {
  if (const auto* flag = get<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = get<int64_t>()) return text("{}", *integer);
  if (const auto* number = get<double>()) return text("{}", *number);
  if (const auto* string = get<std::string>()) return text("'{}'", *string);
  if (get<List>()) return "a list";
  return is_null() ? "null" : "a mapping";
}

}  // namespace willfit
