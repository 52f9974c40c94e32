#include "diagnose/log.h"

#include <algorithm>

#include "base/text.h"

namespace willfit {
namespace {

constexpr size_t longest_prefix_part = 100;

// The length of the terminal's code at the start, also as syslog, JSON or a pager spells it. 0 if there is none.
size_t escape_length(std::string_view written) {
  if (written.starts_with("\x1b]")) return std::min(written.find_first_of("\a\x1b", 2), written.size());
  for (const std::string_view start :
       {"\x1b[", "#033[", "\\u001b[", "\\x1b[", "^[[", "\xef\xbf\xbd[", "\xe2\x90\x9b["}) {
    if (!written.starts_with(start)) continue;
    const size_t end = written.find_first_not_of("0123456789;?", start.size());
    return end == npos ? written.size() : end + 1;
  }
  if (written.starts_with("\x1b\\")) return 2;
  // A paste often loses the escape byte alone.
  if (!written.starts_with('[')) return 0;
  const size_t end = written.substr(0, 16).find_first_not_of("0123456789;", 1);
  return end != npos && end > 1 && written[end] == 'm' ? end + 1 : 0;
}

std::string printable(std::string_view written) {
  constexpr std::string_view rich_arrow = "\xe2\x9d\xb1";
  std::string result;
  for (size_t at = 0; at < written.size(); ++at) {
    const char letter = written[at];
    const auto byte = static_cast<unsigned char>(letter);
    const bool may_escape =
        byte == 0x1b || byte >= 0xe2 || letter == '[' || letter == '#' || letter == '\\' || letter == '^';
    if (const size_t length = may_escape ? escape_length(written.substr(at)) : 0) {
      at += length - 1;
    } else if (byte >= ' ' && byte < 0x7f) {
      result += letter;
    } else if (written.substr(at).starts_with(rich_arrow)) {
      result += "-->";
    } else if (letter == '\t' || byte >= 0xc0) {
      result += ' ';
    }
  }
  return result;
}

bool is_clock(std::string_view word) {
  if (word.size() > 4 && has_word("E W I F", word.substr(0, 1))) return word.find_first_not_of("0123456789", 1) == npos;
  return !word.empty() && is_digit(word.front()) && word.find_first_not_of("0123456789-:.,/+TZ") == npos &&
         word.find_first_of(":-") != npos;
}

// The length of one part of a prefix at the start: `[rank0]:`, `(Worker pid=7)`, a time, a level or `service |`.
size_t prefix_part(std::string_view written) {
  written = written.substr(0, longest_prefix_part);
  if (written.starts_with('[') || written.starts_with('(')) {
    const size_t end = written.find(written.front() == '[' ? ']' : ')');
    if (end == npos || (written.front() == '(' && !holds_any(written.substr(0, end), "pid=|raylet"))) return 0;
    return end + (written.substr(end + 1).starts_with(':') ? 2 : 1);
  }
  const std::string_view word = written.substr(0, written.find(' '));
  if (is_clock(word) || has_word("ERROR INFO WARNING DEBUG CRITICAL E | > stderr stdout", word)) return word.size();
  const std::string_view rest = trim(written.substr(word.size()));
  const bool names_host = word.ends_with(':') && std::ranges::any_of(word, is_digit) && !holds_any(word, "Error|.");
  return names_host || word.ends_with("]:") || (rest.starts_with("| ") && word.find('-') != npos) ? word.size() : 0;
}

void read_prefix(Log::Line& line) {
  const std::string_view written = line.text;
  for (size_t at = written.find_first_not_of(' '); at != npos; at = written.find_first_not_of(' ', line.prefix)) {
    const size_t length = prefix_part(written.substr(at));
    if (length == 0) break;
    line.prefix = at + length;
  }
  if (line.prefix == 0) return;
  const std::string squeezed = squeeze(written.substr(0, line.prefix));
  const auto number_after = [&](std::string_view word) -> int64_t {
    const size_t at = squeezed.rfind(word);
    std::string_view digits = at == npos ? "" : std::string_view(squeezed).substr(at + word.size(), 9);
    return static_cast<int64_t>(take_number(digits).value_or(-1));
  };
  line.rank = std::max(number_after("[rank"), number_after("[default"));
  line.speaker = std::max(line.rank, number_after("pid="));
}

// A logger may put a whole traceback into one string.
std::string unescaped(std::string_view written) {
  std::string result;
  for (size_t at = 0; at < written.size(); ++at) {
    const bool escapes = written[at] == '\\' && at + 1 < written.size();
    if (escapes) ++at;
    result += escapes && written[at] == 'n' ? '\n' : written[at];
  }
  return result;
}

}  // namespace

void Log::add(const std::string& name, const std::vector<Excerpt>& excerpts) {
  files_.push_back(name);
  for (const Excerpt& excerpt : excerpts) {
    const std::string_view bytes = excerpt.bytes;
    int64_t number = excerpt.first_line;
    for (size_t start = 0, end = 0; end <= bytes.size(); ++end) {
      if (end < bytes.size() && bytes[end] != '\n' && bytes[end] != '\r') continue;
      add_line(printable(bytes.substr(start, end - start)), number);
      if (end < bytes.size() && bytes[end] == '\n') ++number;
      start = end + 1;
    }
  }
}

void Log::add_line(std::string_view written, int64_t number) {
  constexpr std::string_view docker = R"({"log":")";
  if (written.starts_with(docker)) {
    written = written.substr(0, written.rfind(R"(","stream")")).substr(docker.size() - 1);
    if (!written.empty()) written.remove_prefix(1);
  } else if (!holds_any(written, R"(\n  File |File \")")) {
    add_piece(written, number);
    return;
  }
  for (const std::string& piece : split(unescaped(written), "\n")) add_piece(piece, number);
}

// A rank that writes into another's line starts a new one.
void Log::add_piece(std::string_view written, int64_t number) {
  constexpr size_t past_any_prefix = 60;
  while (!written.empty()) {
    const size_t end = std::min(written.find("[rank", past_any_prefix), written.size());
    Line line{.text = std::string(trim(written.substr(0, end))),
              .offset = squeezed_.size(),
              .number = number,
              .file = files_.size() - 1};
    written.remove_prefix(end);
    if (line.text.empty()) continue;
    read_prefix(line);
    squeezed_ += squeeze(line.body());
    lines_.push_back(std::move(line));
  }
}

std::string Log::where(size_t line) const { return text("{}:{}", files_[lines_[line].file], lines_[line].number); }

size_t Log::line_at(size_t offset) const {
  return std::ranges::upper_bound(lines_, offset, {}, &Line::offset) - lines_.begin() - 1;
}

Passage Log::from(size_t offset, size_t length) const {
  return Passage(std::string_view(squeezed_).substr(offset, length));
}

Passage Log::before(size_t offset, size_t length) const {
  length = std::min(length, offset);
  return from(offset - length, length);
}

}  // namespace willfit
