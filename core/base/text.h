#pragma once

#include <fmt/base.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace willfit {

std::string format_text(fmt::string_view format, fmt::format_args arguments);

// fmt::format, with fmt's heavy header compiled only once.
template <typename... Arguments>
std::string text(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  return format_text(format.get(), fmt::make_format_args(arguments...));
}

std::string lower(std::string_view written);
std::string_view trim(std::string_view written);

// The pieces between any of the separators, trimmed, without the empty ones.
std::vector<std::string> split(std::string_view written, std::string_view separators);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

// Whether a list of words with spaces between them holds this one.
bool has_word(std::string_view words, std::string_view word);

// The whole text as a finite number, or nothing.
std::optional<double> parse_number(std::string_view written);

// 262208 as "262,208".
std::string with_commas(int64_t count);

// " Did you mean a, b or c?" with the nearest names, or nothing if none is near.
std::string did_you_mean(std::string_view written, const std::vector<std::string>& names);

}  // namespace willfit
