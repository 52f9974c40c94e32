// Variables and words, as Compose and systemd read them.
#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "clusters/services.h"

namespace willfit {
namespace {

constexpr int deepest_default = 16;

size_t end_of_name(std::string_view written, size_t start) {
  while (start < written.size() &&
         (std::isalnum(static_cast<unsigned char>(written[start])) || written[start] == '_')) {
    ++start;
  }
  return start;
}

struct Interpolator {
  std::string expand(std::string_view written, int depth) const {
    if (depth > deepest_default) throw BadInput("its variables nest too deeply", where);
    std::string result;
    for (size_t at = 0; at < written.size();) {
      const std::string_view rest = written.substr(at);
      size_t length = rest.starts_with('$') ? end_of_name(rest, 1) : 1;
      if (rest.starts_with("${")) {
        length = closing_brace(rest) + 1;
        result += value_of(rest.substr(2, length - 3), depth);
      } else if (length > 1) {
        result += value_of(rest.substr(1, length - 1), depth);
      } else {
        result += rest.front();
        if (rest.starts_with("$$")) ++length;
      }
      at += length;
    }
    return result;
  }

  size_t closing_brace(std::string_view written) const {
    int open = 0;
    for (size_t at = 0; at < written.size(); ++at) {
      if (written[at] == '{') ++open;
      if (written[at] == '}' && --open == 0) return at;
    }
    throw BadInput("a ${ is not closed", where);
  }

  std::string value_of(std::string_view reference, int depth) const {
    const std::string name(reference.substr(0, end_of_name(reference, 0)));
    std::string_view rule = reference.substr(name.size());
    std::optional<std::string> value = variable(name);
    if (rule.starts_with(':')) {
      rule.remove_prefix(1);
      if (value == "") value.reset();
    }
    if (rule.starts_with('+')) return value ? expand(rule.substr(1), depth + 1) : "";
    if (value) return *value;
    if (rule.starts_with('-')) return expand(rule.substr(1), depth + 1);
    if (std::ranges::count(unset, name) == 0) unset.push_back(name);
    return {};
  }

  const ServiceHost::Lookup& variable;
  const std::string& where;
  std::vector<std::string>& unset;
};

std::string bare_value(std::string_view value) {
  const bool is_quoted = value.starts_with('"') || value.starts_with('\'');
  return std::string(is_quoted ? value.substr(1, value.find(value.front(), 1) - 1)
                               : trim(value.substr(0, value.find(" #"))));
}

}  // namespace

std::vector<Word> read_variable_file(const std::string& content, const std::string& name) {
  std::vector<Word> variables;
  int number = 0;
  for (size_t start = 0; start < content.size();) {
    const size_t end = std::min(content.find('\n', start), content.size());
    std::string_view line = trim(std::string_view(content).substr(start, end - start));
    start = end + 1;
    ++number;
    if (line.starts_with("export ")) line.remove_prefix(std::string_view("export ").size());
    const size_t equals = line.find('=');
    if (line.starts_with('#') || equals == std::string_view::npos) continue;
    variables.push_back({text("{}={}", trim(line.substr(0, equals)), bare_value(trim(line.substr(equals + 1)))),
                         {.where = text("{}:{}", name, number)}});
  }
  return variables;
}

std::optional<std::string> variable_among(const std::vector<Word>& variables, const std::string& name) {
  std::optional<std::string> value;
  for (const Word& variable : variables) {
    if (variable.text.starts_with(name + "=")) value = variable.text.substr(name.size() + 1);
  }
  return value;
}

std::string interpolate_variables(std::string_view written, const ServiceHost::Lookup& variable,
                                  const std::string& where, std::vector<std::string>& unset) {
  return Interpolator{variable, where, unset}.expand(written, 0);
}

std::vector<std::string> split_quoted(std::string_view line, const std::string& where) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char letter = line[at];
    const bool escapes = letter == '\\' && quote != '\'' && at + 1 < line.size();
    // Folded YAML leaves a space after the backslash that continued a line.
    if (quote == 0 && std::isspace(static_cast<unsigned char>(escapes ? line[at + 1] : letter))) {
      is_in_word = false;
      continue;
    }
    if (!is_in_word) words.emplace_back();
    is_in_word = true;
    if (escapes) {
      if (line[++at] != '\n') words.back() += line[at];
    } else if (letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) throw BadInput(text("a {} is not closed", quote), where);
  return words;
}

}  // namespace willfit
