#include "diagnose/traceback.h"

#include <algorithm>

#include "base/text.h"

namespace willfit {
namespace {

constexpr size_t longest_part = 300;
constexpr size_t most_lines = 3000;  // of all ranks
constexpr size_t widest_gap = 24;    // of one rank's lines between two frames

Frame frame_of(std::string_view file, std::string_view line, std::string_view function) {
  line = line.substr(0, 9);
  Frame frame{.file = std::string(file.substr(0, longest_part)),
              .line = static_cast<int64_t>(take_number(line).value_or(0)),
              .function = std::string(function.substr(0, std::min(function.find_first_of(" (["), longest_part)))};
  std::ranges::replace(frame.file, '\\', '/');
  return frame;
}

// `File "path", line 12, in name`. A paste that lost its line ends has several in a line, with their source.
void add_cpython_frames(std::string_view body, Traceback& frames) {
  constexpr std::string_view start = "File \"";
  for (size_t at = body.find(start); at != npos;) {
    const size_t next = body.find(start, at + 1);
    const std::string_view part = body.substr(at + start.size(), next - at - start.size());
    at = next;
    const size_t quote = part.find("\", line ");
    if (quote == npos) continue;
    const size_t in = part.find(" in ", quote);
    const std::string_view rest = in == npos ? "" : part.substr(in + 4);
    Frame frame = frame_of(part.substr(0, quote), part.substr(quote + 8), rest);
    const std::string_view source = rest.substr(frame.function.size(), longest_part);
    frame.source = trim(source.substr(0, source.find("Error")));
    frames.push_back(std::move(frame));
  }
}

// `File path:12, in name(...)`, `path in name(...)`, `path:12 in name` and `Cell In[3], line 5`.
std::optional<Frame> other_frame(std::string_view body) {
  if (body.starts_with("Cell In") || body.starts_with("<ipython-input") || body.starts_with("Input In ")) {
    return Frame{.file = "notebook", .function = "<cell>"};
  }
  if (body.starts_with("File ")) body.remove_prefix(5);

  const size_t suffix = body.substr(0, longest_part).find(".py");
  if (suffix == npos || body.substr(0, suffix).find_first_of(" (") != npos) return std::nullopt;
  const size_t blank = body.find(' ', suffix);
  if (blank == npos || !(body.substr(blank) == " in" || body.substr(blank).starts_with(" in "))) return std::nullopt;
  return frame_of(body.substr(0, suffix + 3), body.substr(std::min(suffix + 4, body.size())),
                  trim(body.substr(blank + 3)));
}

Traceback frames_in(const Log::Line& line) {
  Traceback frames;
  add_cpython_frames(line.text, frames);
  if (!frames.empty()) return frames;
  // Colab's link looks like a prefix, so that the body starts too late.
  const bool is_link = line.body().starts_with("(http");
  const std::string_view body = is_link ? std::string_view(line.text).substr(1) : trim(line.body());
  if (auto frame = other_frame(body)) frames.push_back(std::move(*frame));
  return frames;
}

// What follows IPython's or rich's arrow and line number.
std::optional<std::string_view> pointed_source(std::string_view body) {
  const size_t head = body.find_first_not_of('-');
  if (head == 0 || head == npos || body[head] != '>') return std::nullopt;
  body = trim(body.substr(head + 1));
  if (body.starts_with('[')) body.remove_prefix(body.find(')') + 1);  // VS Code makes the number a link
  return body.substr(std::min(body.find_first_not_of(" 0123456789"), body.size()), longest_part);
}

bool is_numbered(std::string_view body) {
  if (body.starts_with('(') && holds_any(body, "vscode|file:|http")) return true;
  const size_t end = body.find_first_not_of("0123456789");
  return end != 0 && (end == npos || body[end] == ' ');
}

bool is_code(std::string_view body) {
  if (holds_any(body, ": |Warning|%")) return false;
  const size_t call = body.find('(');
  const bool calls = call != npos && call > 0 && is_letter(body[call - 1]);
  return holds_any(body, " @ ") || (calls && (holds_any(body, " = |return ") || body.find(' ') > call));
}

bool same_speaker(const Log::Line& a, const Log::Line& b) {
  return a.file == b.file && (a.speaker == b.speaker || a.speaker < 0 || b.speaker < 0);
}

// The lines of the traceback, last first.
std::vector<size_t> lines_before(const Log& log, size_t last) {
  const auto& lines = log.lines();
  std::vector<size_t> own;
  size_t gap = 0;
  bool has_frame = false;
  for (size_t back = 0; back < std::min(most_lines, last + 1) && gap < widest_gap; ++back) {
    const size_t i = last - back;
    if (!same_speaker(lines[i], lines[last])) continue;
    const std::string_view body = trim(lines[i].body());
    const bool is_frame = !frames_in(lines[i]).empty();
    const bool starts = holds_any(body, "Traceback (most recent");
    if (!is_frame && has_frame && (starts || !exception_in(body).empty())) break;
    own.push_back(i);
    if (starts && (is_frame || i != last)) break;
    has_frame = has_frame || is_frame;
    gap = is_frame ? 0 : gap + (is_numbered(body) ? 0 : 1);
  }
  return own;
}

}  // namespace

std::string Frame::place() const {
  const std::string name = file.substr(file.rfind('/') + 1);
  return (line > 0 ? text("{}:{}", name, line) : name) + (function.empty() ? "" : " in " + function);
}

Traceback traceback_before(const Log& log, size_t line) {
  std::vector<size_t> own = lines_before(log, line);
  std::ranges::reverse(own);
  Traceback frames;
  bool follows_frame = false;
  for (const size_t i : own) {
    const std::string_view body = trim(log.lines()[i].body());
    const Traceback found = frames_in(log.lines()[i]);
    frames.insert(frames.end(), found.begin(), found.end());
    const bool is_source = found.empty() && i != line && exception_in(body).empty();
    if (const auto pointed = pointed_source(body)) {
      if (frames.empty()) frames.emplace_back();
      frames.back().source = *pointed;
    } else if (is_source && follows_frame && frames.back().function.empty() && body.find(' ') == npos) {
      frames.back().function = body.substr(0, longest_part);  // rich wrapped the line
    } else if (is_source && follows_frame && frames.back().source.empty() && !is_numbered(body)) {
      frames.back().source = body.substr(0, longest_part);
    }
    follows_frame = !found.empty();
  }
  return frames;
}

Traceback traces_near(const Log& log, size_t line) {
  constexpr size_t before = 6;
  constexpr size_t after = 80;
  const auto& lines = log.lines();
  Traceback frames;
  for (size_t i = line - std::min(line, before); i <= line; ++i) {
    std::string_view body = trim(lines[i].body()).substr(0, longest_part);
    if (i == line) body = body.substr(0, std::min(body.find(" torch.Out"), body.rfind(' ', body.find("Error"))));
    if (is_code(body)) {
      frames.push_back({.source = std::string(body)});
    } else if (const size_t name = body.find("processing method "); name != npos) {
      frames.push_back({.function = split(body.substr(name + 11), " .").back()});  // vLLM's workers
    }
  }
  if (!frames.empty()) return frames;
  size_t last = line;
  for (size_t i = line + 1; i < std::min(line + after, lines.size()) && exception_in(lines[i].body()).empty(); ++i) {
    if (!frames_in(lines[i]).empty()) last = i;
    if (i - last > before) break;
  }
  return last == line ? frames : traceback_before(log, std::min(last + 2, lines.size() - 1));
}

bool is_quoted_source(const Log& log, size_t line) {
  const std::string_view body = trim(log.lines()[line].body());
  if (pointed_source(body) || body.starts_with("raise ") || body.starts_with("except ")) return true;
  if (!is_numbered(body)) return false;
  constexpr size_t context = 8;
  const size_t end = std::min(line + context, log.lines().size());
  for (size_t i = line - std::min(line, context); i < end; ++i) {
    if (pointed_source(trim(log.lines()[i].body()))) return true;
  }
  return false;
}

std::string_view exception_in(std::string_view body) {
  body = trim(body).substr(0, longest_part);
  const auto in_name = [](char letter) {
    return is_letter(letter) || is_digit(letter) || letter == '.' || letter == '_';
  };
  const std::string_view name = body.substr(0, std::ranges::find_if_not(body, in_name) - body.begin());
  const bool is_reported = name.size() == body.size() || body[name.size()] == ':';
  const bool is_class = (name.ends_with("Error") && name != "Error") || name.ends_with("Exception") ||
                        name.ends_with("KeyboardInterrupt") || name.ends_with("StopIteration");
  return is_reported && is_class ? name : std::string_view();
}

}  // namespace willfit
