#define FMT_HEADER_ONLY
#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <locale>
#include <numeric>
#include <sstream>
#include <utility>

namespace willfit {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, replaced}));
    }
  }
  return row.back();
}

}  // namespace

std::string format_text(fmt::string_view format, fmt::format_args arguments) { return fmt::vformat(format, arguments); }

std::string lower(std::string_view written) {
  std::string result(written);
  for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

std::string_view trim(std::string_view written) {
  const size_t first = written.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return written.substr(first, written.find_last_not_of(" \t\r\n") - first + 1);
}

std::vector<std::string> split(std::string_view written, std::string_view separators) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start < written.size();) {
    const size_t end = std::min(written.find_first_of(separators, start), written.size());
    if (const auto piece = trim(written.substr(start, end - start)); !piece.empty()) pieces.emplace_back(piece);
    start = end + 1;
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string result;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) result += separator;
    result += piece;
  }
  return result;
}

bool has_word(std::string_view words, std::string_view word) {
  if (word.empty()) return false;
  for (size_t at = words.find(word); at != std::string_view::npos; at = words.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ')) return true;
  }
  return false;
}

std::optional<double> parse_number(std::string_view written) {
  std::istringstream stream{std::string(written)};
  stream.imbue(std::locale::classic());
  double number = 0;
  if (stream >> number && stream.eof() && std::isfinite(number)) return number;
  return std::nullopt;
}

std::string with_commas(int64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string did_you_mean(std::string_view written, const std::vector<std::string>& names) {
  const std::string wanted = lower(written);
  std::vector<std::pair<size_t, std::string>> ranked;
  for (const std::string& name : names) {
    const std::string candidate = lower(name);
    const size_t distance = edit_distance(wanted, candidate);
    const bool inside = wanted.size() > 2 && candidate.find(wanted) != std::string::npos;
    if (inside || distance <= (wanted.size() + 2) / 3) ranked.emplace_back(distance, name);
  }
  if (ranked.empty()) return {};
  std::ranges::sort(ranked);
  ranked.resize(std::min<size_t>(ranked.size(), 3));
  std::string result = " Did you mean " + ranked[0].second;
  for (size_t i = 1; i < ranked.size(); ++i) result += (i + 1 == ranked.size() ? " or " : ", ") + ranked[i].second;
  return result + "?";
}

}  // namespace willfit
