// From what is written to the words that a command gets.
#include <algorithm>
#include <cctype>
#include <utility>

#include "base/scoped.h"
#include "base/text.h"
#include "scripts/shell/shell.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

using Origin = Provenance::Origin;

bool is_expansion(const Syntax& node) {
  return node.kind.ends_with("expansion") || node.kind == "command_substitution";
}

Origin origin_of(const Syntax& node) {
  if (is_expansion(node))
    return has_word("simple_expansion expansion", node.kind) ? Origin::variable : Origin::expression;
  if (std::ranges::all_of(node.children, [](const Syntax& part) { return origin_of(part) == Origin::literal; })) {
    return Origin::literal;
  }
  return node.kind == "string" && node.children.size() == 3 ? origin_of(node.children[1]) : Origin::expression;
}

std::string joined(const std::vector<Word>& words) {
  std::string line;
  for (size_t i = 0; i < words.size() && line.size() <= most_script_bytes; ++i)
    line += (i > 0 ? " " : "") + words[i].text;
  return line;
}

// `is_open` says that the last word may still grow.
void append(const std::string& part, std::vector<Word>& words, bool& is_open) {
  if (!std::exchange(is_open, true)) words.emplace_back();
  if (words.back().text.size() <= most_script_bytes) words.back().text += part;
}

void append_split(const std::string& value, std::vector<Word>& words, bool& is_open) {
  for (const char letter : value) {
    if (std::isspace(static_cast<unsigned char>(letter))) {
      is_open = false;
    } else {
      append({letter}, words, is_open);
    }
  }
}

void append_items(const std::vector<Word>& items, bool is_quoted, std::vector<Word>& words, bool& is_open) {
  for (size_t i = 0; i < items.size(); ++i) {
    is_open = is_open && i == 0;
    is_quoted ? append(items[i].text, words, is_open) : append_split(items[i].text, words, is_open);
    if (is_open && items.size() > 1) words.back().provenance = items[i].provenance;
  }
}

std::string literal_of(const Syntax& token) {
  const std::string& written = token.text();
  if (has_word("raw_string ansi_c_string", token.kind) && written.size() >= 2) {
    const size_t start = written.find('\'') + 1;
    return written.substr(start, written.size() - start - 1);
  }
  return token.kind == "regex" ? written : unescape(written, token.kind == "word" ? "" : "$`\"\\");
}

std::string replaced(std::string value, const std::string& old_part, const std::string& new_part, bool everywhere) {
  for (size_t at = value.find(old_part); at != std::string::npos && value.size() <= most_script_bytes;
       at = value.find(old_part, at + new_part.size())) {
    value.replace(at, old_part.size(), new_part);
    if (!everywhere) break;
  }
  return value;
}

}  // namespace

Shell::Words Shell::look_up(const std::string& name) {
  const Words& arguments = state_.arguments;
  if (name == "@" || name == "*") return arguments.empty() ? Words() : Words(arguments.begin() + 1, arguments.end());
  if (name == "#") return {{std::to_string(std::max<size_t>(arguments.size(), 1) - 1)}};
  if (const auto position = parse_number(name == "BASH_SOURCE" ? "0" : name); position && *position >= 0) {
    const bool is_given = *position < static_cast<double>(arguments.size());
    return {{is_given ? arguments[static_cast<size_t>(*position)].text : unset_text(name)}};
  }
  if (const auto found = state_.variables.find(name); found != state_.variables.end()) return found->second.items;
  if (name == "PWD" || name == "SLURM_SUBMIT_DIR") return {{name == "PWD" ? state_.folder : "."}};
  if (const auto inherited = surroundings_.variable(name)) return {{*inherited}};
  if (const auto count = scheduled(name)) return {{std::to_string(*count)}};
  return {{has_word("? $ ! RANDOM", name) ? unknown_text(name) : unset_text(name)}};
}

// A name, or an element of an array.
Shell::Words Shell::look_up(const Syntax& name) {
  const bool is_element = name.kind == "subscript";
  const std::string& spelt = is_element ? name["name"].text() : name.text();
  Words items = look_up(spelt);
  if (has_word("@ *", is_element ? name["index"].text() : spelt)) {
    if (is_element && items.size() == 1 && items.front().text == unset_text(spelt)) items.clear();
    return items;
  }
  const auto index = is_element ? calculate(name["index"]) : 0;
  if (!index) return {{unknown_text(spelt)}};
  return {{*index >= 0 && *index < std::ssize(items) ? items[*index].text : ""}};
}

// $name, and ${name} with its operators.
Shell::Words Shell::parameter(const Syntax& node) {
  std::span<const Syntax> parts = std::span(node.children).subspan(1);
  if (node.kind == "expansion" && !parts.empty()) parts = parts.first(parts.size() - 1);
  if (parts.empty()) return {{"$"}};
  if (parts.size() == 1) return look_up(parts.front());
  if (parts.front().kind == "token") {  // ${#name} or ${!name}
    const Words items = look_up(parts[1]);
    const auto value = as_in_shell(joined(items));
    if (!value) return {{unknown_text("{...}")}};
    if (parts.front().text() == "!") return look_up(*value);
    return {{std::to_string(parts[1].kind == "subscript" ? items.size() : value->size())}};
  }
  const std::string& operation = parts[1].text();
  return has_word(":- - := = :+ + :? ?", operation) ? with_default(parts.front(), operation, parts.subspan(2))
                                                    : edited(parts.front(), operation, parts.subspan(2));
}

Shell::Words Shell::with_default(const Syntax& name, const std::string& operation, std::span<const Syntax> rest) {
  Words items = look_up(name);
  const auto value = as_in_shell(joined(items));
  if (!value || operation.ends_with('?')) return items;
  const bool is_set = !value->empty() || (!operation.starts_with(':') && state_.variables.contains(name.text()));
  if (operation.ends_with('+')) return {{is_set ? expand_joined(rest) : ""}};
  if (!is_set) items = {{expand_joined(rest), {.where = name.where()}}};
  if (!is_set && operation.ends_with('=')) state_.variables[name.text()].items = items;
  return items;
}

Shell::Words Shell::edited(const Syntax& variable, const std::string& operation, std::span<const Syntax> rest) {
  const Words items = look_up(variable);
  const std::string& name = variable.text();
  const auto value = as_in_shell(joined(items));
  const auto slash = std::ranges::find_if(rest, [](const Syntax& part) { return part.role == "operator"; });
  const auto pattern = as_in_shell(expand_joined({rest.begin(), slash}));
  if (value != joined(items) || !value || !pattern) return {{unknown_text(name)}};
  if (has_word("# ## % %%", operation)) return {{without_affix(*value, operation, unescape(*pattern, ""))}};
  if (operation == ",,") return {{lower(*value)}};
  if (has_word("/ //", operation) && !pattern->empty() && pattern->find_first_of("*?[") == std::string::npos) {
    const std::string with = slash == rest.end() ? "" : expand_joined({slash + 1, rest.end()});
    return {{replaced(*value, unescape(*pattern, ""), with, operation == "//")}};
  }
  return {{unknown_text(name)}};
}

Shell::Words Shell::value_of(const Syntax& expansion) {
  if (expansion.kind == "command_substitution") return {{substitute(expansion)}};
  if (expansion.kind != "arithmetic_expansion") return parameter(expansion);
  const auto number = expansion.children.size() == 3 ? calculate(expansion.children[1]) : std::nullopt;
  return {{number ? std::to_string(*number) : unknown_text("((...))")}};
}

void Shell::expand_into(const Syntax& node, bool is_quoted, Words& words, bool& is_open) {
  surroundings_.spend(1);
  if (depth_ > deepest_shell || !node) return;
  const Scoped deeper(depth_, depth_ + 1);
  const std::string& kind = node.kind;
  if (is_expansion(node)) {
    const Words items = value_of(node);
    surroundings_.spend(std::ssize(joined(items)) / 16);
    append_items(items, is_quoted, words, is_open);
  } else if (kind == "string" && node.children.size() >= 2) {
    const auto parts = std::span(node.children).subspan(1, node.children.size() - 2);
    if (parts.empty()) append("", words, is_open);
    for (const Syntax& part : parts) expand_into(part, true, words, is_open);
  } else if (kind == "brace_expression" || kind == "process_substitution") {
    append(unknown_text("{...}"), words, is_open);
  } else if (!node.children.empty()) {
    for (const Syntax& part : node.children) expand_into(part, is_quoted || kind == "heredoc_body", words, is_open);
  } else if (node.text().starts_with("~/") && kind == "word" && !is_open) {
    append(joined(look_up("HOME")) + node.text().substr(1), words, is_open);
  } else {
    append(literal_of(node), words, is_open);
  }
}

Shell::Words Shell::expand(const Syntax& node) {
  Words words;
  bool is_open = false;
  expand_into(node, false, words, is_open);
  for (Word& word : words) {
    if (!word.provenance.where.empty()) continue;  // an array's element is edited where it is written
    // One of several has no text of its own, only a place after which more can be written.
    const Span span{words.size() == 1 ? node.span.begin : node.span.end, node.span.end};
    word.provenance = {.where = node.where(), .span = span, .origin = origin_of(node)};
  }
  return words;
}

// As in an assignment, where nothing is split.
std::string Shell::expand_joined(std::span<const Syntax> nodes) {
  Words words;
  bool is_open = false;
  for (const Syntax& node : nodes) expand_into(node, true, words, is_open);
  return joined(words);
}

}  // namespace willfit
