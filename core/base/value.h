#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace willfit {

// JSON's data model. Parsed documents enter the core in this form, and answers leave in it.
class Value {
 public:
  struct Entry;
  using List = std::vector<Value>;
  using Map = std::vector<Entry>;  // in the order written
  using Data = std::variant<std::monostate, bool, int64_t, double, std::string, List, Map>;

  Value();
  // NOLINTBEGIN(misc-explicit-constructor): so that a document reads like its literal
  Value(bool flag);
  Value(int64_t integer);
  Value(int integer);
  Value(double number);
  Value(std::string string);
  Value(std::string_view string);
  Value(const char* string);
  Value(const void* pointer) = delete;  // it would become a bool
  Value(List list);
  Value(Map map);
  // NOLINTEND(misc-explicit-constructor)
  // Defined once, since a recursive variant is slow to compile.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  const Data& data() const { return data_; }
  bool is_null() const { return data_.index() == 0; }
  template <typename T>
  const T* get() const {
    return std::get_if<T>(&data_);
  }

  // A map's last entry of that name, or null.
  const Value* find(std::string_view key) const;
  // The value as a message would quote it.
  std::string quoted() const;

 private:
  Data data_;
};

struct Value::Entry {
  std::string key;
  Value value;
  int line = 0;  // of the key in its file, from 1; 0 if not known
};

}  // namespace willfit
