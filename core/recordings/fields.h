#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"

namespace willfit::recordings {

// A mapping of a saved file, read by type. A field that is absent or null reads as empty, so that a later version
// may add some. One of the wrong type is BadInput.
class Fields {
 public:
  explicit Fields(const Value& value);

  bool has(std::string_view key) const { return !at(key).is_null(); }
  const Value& at(std::string_view key) const;
  Fields below(std::string_view key) const { return Fields(at(key)); }
  const Value::Map& entries() const;

  // A size or a count: not negative, and small enough that thousands of them can be added.
  std::optional<int64_t> maybe(std::string_view key) const;
  int64_t count(std::string_view key) const { return maybe(key).value_or(0); }
  double number(std::string_view key) const;
  bool flag(std::string_view key) const;
  std::string word(std::string_view key) const;
  const Value::List& list(std::string_view key) const;
  std::vector<std::string> words(std::string_view key) const;
  std::vector<int64_t> counts(std::string_view key) const;
  // A list of rows, each with at least `width` counts.
  std::vector<std::vector<int64_t>> rows(std::string_view key, size_t width) const;

 private:
  const Value* value_;
};

inline Value or_null(std::optional<int64_t> count) { return count ? Value(*count) : Value(); }

// "40 s", "12 min" or "3.5 h".
std::string format_seconds(double seconds);

// "1 rank" or "8 ranks".
std::string counted(int64_t count, std::string_view noun);

}  // namespace willfit::recordings
