#include "diagnose/passage.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/bytes.h"
#include "base/text.h"

namespace willfit {
namespace {

constexpr size_t longest_number = 24;

// The first answer that `read` gives at any place of any phrase.
template <typename Read>
auto first_reading(std::string_view written, std::string_view phrases, Read read) -> decltype(read(0, 0)) {
  for (const std::string& phrase : split(squeeze(phrases), "|")) {
    for (size_t at = written.find(phrase); at != npos; at = written.find(phrase, at + 1)) {
      if (const auto found = read(at, at + phrase.size())) return found;
    }
  }
  return std::nullopt;
}

std::optional<double> leading_unit(std::string_view written) {
  if (written.starts_with("byte")) return 1;
  const size_t power = written.empty() ? npos : std::string_view("kmgtp").find(written.front());
  if (power == npos || !(written.substr(1).starts_with("ib") || written.substr(1).starts_with('b')))
    return std::nullopt;
  return std::pow(1024.0, static_cast<double>(power + 1));
}

}  // namespace

std::string squeeze(std::string_view written) {
  std::string result;
  for (const char letter : written) {
    if (letter != ' ') result += is_letter(letter) ? static_cast<char>(letter | 0x20) : letter;
  }
  return result;
}

bool holds_any(std::string_view written, std::string_view phrases) {
  for (size_t start = 0; start < phrases.size();) {
    const size_t end = std::min(phrases.find('|', start), phrases.size());
    if (written.find(phrases.substr(start, end - start)) != npos) return true;
    start = end + 1;
  }
  return false;
}

std::optional<double> take_number(std::string_view& written) {
  double number = 0;
  double divisor = 0;  // until the point
  size_t length = 0;
  for (; length < std::min(written.size(), longest_number); ++length) {
    if (is_digit(written[length])) {
      number = 10 * number + (written[length] - '0');
      divisor *= 10;
    } else if (written[length] == '.' && divisor == 0 && length > 0 && length + 1 < written.size() &&
               is_digit(written[length + 1])) {
      divisor = 1;
    } else {
      break;
    }
  }
  written.remove_prefix(length);
  return length == 0 ? std::nullopt : std::optional(number / std::max(divisor, 1.0));
}

std::optional<PrintedSize> leading_size(std::string_view written) {
  std::string_view rest = written;
  const auto number = take_number(rest);
  const auto unit = leading_unit(rest);
  if (!number || !unit) return std::nullopt;
  const std::string_view digits = written.substr(0, written.size() - rest.size());
  const size_t point = digits.find('.');
  const auto decimals = static_cast<double>(point == npos ? 0 : digits.size() - point - 1);
  // Both figures are cut to whole bytes, and 1.125 prints as 1.12.
  return PrintedSize{.bytes = static_cast<int64_t>(std::min(*number * *unit, static_cast<double>(largest_size))),
                     .slack = static_cast<int64_t>(*unit / 2 / std::pow(10.0, decimals)) + (*unit > 1 ? 2 : 0)};
}

size_t Passage::last(std::string_view phrases) const {
  size_t place = 0;
  for (const std::string& phrase : split(squeeze(phrases), "|")) place = std::max(place, text_.rfind(phrase) + 1);
  return place;
}

Passage Passage::after(std::string_view phrases) const {
  const auto rest = first_reading(text_, phrases, [&](size_t, size_t end) { return std::optional(text_.substr(end)); });
  return Passage(rest.value_or(""));
}

std::optional<double> Passage::number_after(std::string_view phrases) const {
  return first_reading(text_, phrases, [&](size_t, size_t end) {
    std::string_view rest = text_.substr(end);
    return take_number(rest);
  });
}

std::optional<PrintedSize> Passage::size_after(std::string_view phrases) const {
  return first_reading(text_, phrases, [&](size_t, size_t end) { return leading_size(text_.substr(end)); });
}

std::optional<PrintedSize> Passage::size_before(std::string_view phrases) const {
  return first_reading(text_, phrases, [&](size_t start, size_t) {
    constexpr size_t longest_unit = 5;
    size_t at = start;
    while (at > 0 && start - at < longest_unit && is_letter(text_[at - 1])) --at;
    const std::string_view unit = text_.substr(at, start - at);
    if (unit.size() > 3 && unit != "bytes") return std::optional<PrintedSize>();
    const auto skip_digits = [&] {
      while (at > 0 && start - at < longest_number && is_digit(text_[at - 1])) --at;
    };
    skip_digits();
    if (at > 1 && text_[at - 1] == '.' && is_digit(text_[at - 2])) {
      --at;
      skip_digits();
    }
    return leading_size(text_.substr(at, start - at));
  });
}

std::string format_like_torch(int64_t bytes) {
  if (bytes <= KiB) return text("{} bytes", bytes);
  const auto amount = static_cast<double>(bytes);
  if (bytes <= MiB) return text("{:.2f} KiB", amount / KiB);
  return bytes <= GiB ? text("{:.2f} MiB", amount / MiB) : text("{:.2f} GiB", amount / GiB);
}

}  // namespace willfit
