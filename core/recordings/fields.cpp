#include "recordings/fields.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace willfit::recordings {
namespace {

constexpr int64_t largest_count = int64_t{1} << 47;

[[noreturn]] void refuse_field(std::string_view key, const Value& found, std::string_view wanted) {
  throw BadInput(text("the file is damaged: {} has {} in place of {}", key, found.quoted(), wanted));
}

template <typename T>
const T& typed(std::string_view key, const Value& value, std::string_view wanted) {
  static const T empty{};
  if (value.is_null()) return empty;
  const T* found = value.get<T>();
  if (!found) refuse_field(key, value, wanted);
  return *found;
}

int64_t as_count(std::string_view key, const Value& value) {
  const int64_t count = typed<int64_t>(key, value, "a whole number");
  if (count < 0 || count > largest_count) refuse_field(key, value, "a size");
  return count;
}

std::vector<int64_t> as_counts(std::string_view key, const Value& value) {
  std::vector<int64_t> counts;
  for (const Value& item : typed<Value::List>(key, value, "a list")) counts.push_back(as_count(key, item));
  return counts;
}

}  // namespace

Fields::Fields(const Value& value) : value_(&value) { entries(); }

const Value::Map& Fields::entries() const { return typed<Value::Map>("it", *value_, "a mapping"); }

const Value& Fields::at(std::string_view key) const {
  static const Value absent;
  const Value* found = value_->find(key);
  return found ? *found : absent;
}

std::optional<int64_t> Fields::maybe(std::string_view key) const {
  return has(key) ? std::optional(as_count(key, at(key))) : std::nullopt;
}

double Fields::number(std::string_view key) const {
  if (at(key).get<int64_t>()) return static_cast<double>(count(key));
  const double number = typed<double>(key, at(key), "a number");
  if (!std::isfinite(number) || std::abs(number) > largest_count) refuse_field(key, at(key), "a time");
  return number;
}

bool Fields::flag(std::string_view key) const { return typed<bool>(key, at(key), "true or false"); }
std::string Fields::word(std::string_view key) const { return typed<std::string>(key, at(key), "text"); }
const Value::List& Fields::list(std::string_view key) const { return typed<Value::List>(key, at(key), "a list"); }
std::vector<int64_t> Fields::counts(std::string_view key) const { return as_counts(key, at(key)); }

std::vector<std::string> Fields::words(std::string_view key) const {
  std::vector<std::string> words;
  for (const Value& item : list(key)) words.push_back(typed<std::string>(key, item, "text"));
  return words;
}

std::vector<std::vector<int64_t>> Fields::rows(std::string_view key, size_t width) const {
  std::vector<std::vector<int64_t>> rows;
  for (const Value& row : list(key)) {
    rows.push_back(as_counts(key, row));
    if (rows.back().size() < width) refuse_field(key, row, text("a row of {} numbers", width));
  }
  return rows;
}

std::string format_seconds(double seconds) {
  if (seconds < 10) return text("{:.1f} s", seconds);
  if (seconds < 120) return text("{:.0f} s", seconds);
  if (seconds < 7200) return text("{:.0f} min", seconds / 60);
  return seconds < 172'800 ? text("{:.1f} h", seconds / 3600) : text("{:.0f} days", seconds / 86'400);
}

std::string counted(int64_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace willfit::recordings
