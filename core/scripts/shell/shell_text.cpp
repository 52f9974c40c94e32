#include "scripts/shell/shell_text.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace willfit {
namespace {

constexpr char unknown_mark = '\x01';
constexpr char unset_mark = '\x02';
constexpr char end_mark = '\x03';
constexpr size_t longest_matched = 512;

}  // namespace

std::string unknown_text(std::string_view name) { return text("{}${}{}", unknown_mark, name, end_mark); }

std::string unset_text(std::string_view name) { return text("{}${}{}", unset_mark, name, end_mark); }

std::optional<std::string> as_in_shell(std::string_view marked) {
  std::string result;
  bool is_inside = false;
  for (const char letter : marked) {
    if (letter == unknown_mark) return std::nullopt;
    if (!is_inside && letter != unset_mark) result += letter;
    is_inside = letter == unset_mark || (is_inside && letter != end_mark);
  }
  return result;
}

Word without_marks(Word word) {
  const auto is_mark = [](char letter) { return letter == unknown_mark || letter == unset_mark || letter == end_mark; };
  if (std::erase_if(word.text, is_mark) > 0) word.provenance.known = false;
  return word;
}

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) ||
           std::string_view("_-./=:,+@").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::vector<Word> unmarked(std::vector<Word> words) {
  for (Word& word : words) word = without_marks(word);
  return words;
}

bool matches_glob(std::string_view pattern, std::string_view subject) {
  if (pattern.size() > longest_matched || subject.size() > longest_matched) return pattern == subject;
  size_t at = 0;
  size_t star = std::string_view::npos;
  size_t resume = 0;
  for (size_t i = 0; i < subject.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      star = ++at;
      resume = i;
    } else if (at < pattern.size() && (pattern[at] == '?' || pattern[at] == subject[i])) {
      ++at;
      ++i;
    } else if (star != std::string_view::npos) {
      at = star;
      i = ++resume;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == std::string_view::npos;
}

std::string without_affix(const std::string& value, std::string_view operation, std::string_view pattern) {
  const std::string_view whole = value;
  for (size_t i = 0; i <= whole.size() && whole.size() <= longest_matched; ++i) {
    const size_t length = operation.size() == 2 ? whole.size() - i : i;
    const size_t rest = whole.size() - length;
    if (operation[0] == '#' && matches_glob(pattern, whole.substr(0, length))) return value.substr(length);
    if (operation[0] == '%' && matches_glob(pattern, whole.substr(rest))) return value.substr(0, rest);
  }
  return value;
}

// With nothing in `escapable`, a backslash escapes any letter.
std::string unescape(std::string_view written, std::string_view escapable) {
  std::string result;
  for (size_t i = 0; i < written.size(); ++i) {
    const char next = i + 1 < written.size() ? written[i + 1] : '\0';
    const bool escapes = written[i] == '\\' && next != '\0' &&
                         (escapable.empty() || next == '\n' || escapable.find(next) != std::string_view::npos);
    if (!escapes || next != '\n') result += escapes ? next : written[i];
    if (escapes) ++i;
  }
  return result;
}

}  // namespace willfit
