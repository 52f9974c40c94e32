#include "clusters/sizes.h"

#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

constexpr int64_t largest_count = 1 << 20;
constexpr std::string_view letters = "kmgtp";

// A number, and the letters after it.
std::pair<std::optional<double>, std::string> take_apart(std::string_view written) {
  const size_t unit = written.find_last_of("0123456789.") + 1;
  return {parse_number(trim(written.substr(0, unit))), std::string(trim(written.substr(unit)))};
}

int64_t checked(std::optional<double> bytes, std::string_view written, std::string_view example,
                const std::string& where) {
  if (!bytes || *bytes < 0 || *bytes >= static_cast<double>(largest_size)) {
    throw BadInput(text("'{}' is not a size such as {}", written, example), where);
  }
  return static_cast<int64_t>(*bytes);
}

std::optional<double> scaled(std::optional<double> number, char letter, double base) {
  const size_t power = letters.find(letter);
  if (!number || power == std::string_view::npos) return std::nullopt;
  return *number * std::pow(base, static_cast<double>(power + 1));
}

}  // namespace

int64_t parse_count(std::string_view written, const std::string& where) {
  const auto count = parse_number(trim(written));
  if (!count || *count < 0 || *count > largest_count || *count != std::floor(*count)) {
    throw BadInput(text("'{}' is not a count from 0 to {}", written, with_commas(largest_count)), where);
  }
  return static_cast<int64_t>(*count);
}

int64_t parse_size(std::string_view written, int64_t unit, const std::string& where) {
  const auto [number, suffix] = take_apart(lower(written));
  std::optional<double> bytes;
  if (number && (suffix.empty() || suffix == "b")) {
    bytes = *number * static_cast<double>(suffix.empty() ? unit : 1);
  } else if (suffix.size() == 1 || (!suffix.empty() && has_word("b i ib", suffix.substr(1)))) {
    bytes = scaled(number, suffix.front(), 1024);
  }
  return checked(bytes, written, "64G", where);
}

int64_t parse_quantity(std::string_view written, const std::string& where) {
  const auto [number, suffix] = take_apart(written);
  if (suffix.empty()) return checked(number, written, "512Gi", where);
  const char letter = has_word("k M G T P Ki Mi Gi Ti Pi", suffix) ? lower(suffix).front() : '?';
  return checked(scaled(number, letter, suffix.size() == 1 ? 1000 : 1024), written, "512Gi", where);
}

}  // namespace willfit
