// What a command is given besides its words: variables, and redirections.
#include <algorithm>
#include <iterator>
#include <utility>

#include "base/text.h"
#include "scripts/shell/shell.h"
#include "scripts/shell/shell_text.h"

namespace willfit {

void Shell::assign(const Syntax& node) {
  const Syntax& target = node["name"];
  const Syntax& value = node["value"];
  Words items;
  for (const Syntax& element : value.kind == "array" ? std::span(value.children) : std::span<const Syntax>()) {
    for (const Word& word : element.kind == "token" ? Words() : expand(element)) items.push_back(word);
  }
  if (value.kind != "array") items = {{expand_joined({&value, 1}), {.where = node.where(), .span = value.span}}};
  const std::string& name = target.kind == "subscript" ? target["name"].text() : target.text();
  if (target.kind == "subscript") items = {{unknown_text(name), {.where = node.where()}}};
  // The grammar takes `--flag=value` at the start of a line for an assignment.
  if (name.starts_with('-') && !items.empty() && continues_launch({{name + "=" + items[0].text, items[0].provenance}}))
    return;
  Words& kept = state_.variables[name].items;
  if (node.children.size() < 2 || node.children[1].text() != "+=" || kept.empty()) {
    kept = items;
  } else if (value.kind == "array") {
    kept.insert(kept.end(), items.begin(), items.end());
  } else {
    kept.front().text += items.front().text;
  }
  if (!kept.empty() && (kept.front().text.size() > most_script_bytes || std::ssize(kept) > 4 * most_script_items)) {
    kept = {{unknown_text(name), {.where = node.where()}}};
  }
}

void Shell::declare(const Syntax& node) {
  const std::string& keyword = node.children.front().text();
  bool exports = keyword == "export";
  for (const Syntax& part : std::span(node.children).subspan(1)) {
    exports = exports || part.text() == "-x";
    std::string name = part.kind == "variable_assignment" ? part["name"].text() : part.text();
    if (keyword == "local") shadowed_.try_emplace(name, state_.variables[name]);
    if (part.kind == "variable_assignment") assign(part);
    if (const std::string whole = part.kind == "string" ? expand_joined({&part, 1}) : "";
        whole.find('=') != std::string::npos) {
      name = whole.substr(0, whole.find('='));
      state_.variables[name].items = {{whole.substr(name.size() + 1), {.where = part.where()}}};
    }
    if (name.empty() || name.starts_with('-')) continue;
    if (keyword == "unset") state_.variables[name] = {};
    if (exports) state_.variables[name].is_exported = true;
  }
}

void Shell::redirect(const Syntax& node, Redirection& redirection) {
  if (node.kind == "heredoc_redirect") {
    const auto start = std::ranges::find(node.children, "heredoc_start", &Syntax::kind);
    const auto body = std::ranges::find(node.children, "heredoc_body", &Syntax::kind);
    for (const Syntax* inner : node.all("redirect")) redirect(*inner, redirection);
    for (const Syntax* argument : node.all("argument"))
      std::ranges::copy(expand(*argument), std::back_inserter(redirection.words));
    if (start == node.children.end() || body == node.children.end()) return;
    const bool is_literal = start->text().find_first_of("'\"\\") != std::string::npos;
    redirection.here_document = &*body;
    redirection.input = is_literal ? body->text() : expand_joined({&*body, 1});
    return;
  }
  Words targets;
  for (const Syntax* target : node.all("destination")) std::ranges::copy(expand(*target), std::back_inserter(targets));
  if (targets.empty()) return;
  // The grammar takes the arguments behind a redirection for more targets.
  redirection.words.insert(redirection.words.end(), targets.begin() + 1, targets.end());
  const std::string& operation = node.children.front().text();
  if (operation != ">" && operation != ">>") return;
  redirection.output = without_marks(targets.front()).text;
  redirection.appends = operation == ">>";
}

Shell::Status Shell::run_redirected(const Syntax& node) {
  Redirection redirection;
  for (const Syntax* one : node.all("redirect")) redirect(*one, redirection);
  const Syntax& body = node["body"];
  if (body.kind == "pipeline") run_all(std::span(body.children).first(body.children.size() - 1));
  const Syntax& last = body.kind == "pipeline" ? body.children.back() : body;
  if (last.kind == "command" || last.kind == "list") pending_ = std::move(redirection);
  const Status status = run(last);
  pending_ = {};
  return status;
}

}  // namespace willfit
