// The order in which a script's commands run.
#include "scripts/shell/shell.h"

#include <algorithm>
#include <utility>

#include "base/scoped.h"
#include "base/text.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

bool is_token(const Syntax& node, std::string_view spellings) {
  return node.kind == "token" && has_word(spellings, node.text());
}

// What two values start with, and then the unknown.
std::vector<Word> common_start(const std::string& name, std::vector<Word> first, const std::vector<Word>& second) {
  const auto [left, right] = std::ranges::mismatch(first, second, {}, &Word::text, &Word::text);
  if (left == first.end() && right == second.end()) return first;
  Word last = left == first.end() ? *right : *left;
  const std::string one = left == first.end() ? "" : left->text + " ";
  const std::string other = right == second.end() ? "" : right->text + " ";
  const std::string shared(one.begin(), std::ranges::mismatch(one, other).in1);
  last.text = shared.substr(0, shared.rfind(' ') + 1) + unknown_text(name);
  first.erase(left, first.end());
  first.push_back(last);
  return first;
}

}  // namespace

void Shell::run_script(const Syntax& tree, const std::vector<Word>& arguments, bool is_certain) {
  const Scoped forked(forks_, forks_ + (is_certain ? 0 : 1));
  state_.arguments = arguments;
  run(tree);
  state_.flow = Flow::next;
}

void Shell::export_variable(const std::string& name, const Word& value) {
  state_.variables[name] = {{{value.provenance.known ? value.text : unknown_text(name), value.provenance}}, true};
}

Shell::Status Shell::run_all(std::span<const Syntax> nodes) {
  Status status = true;
  for (const Syntax& node : nodes) {
    if (state_.flow != Flow::next) break;
    if (node.kind != "token") status = run(node);
  }
  return status;
}

Shell::Status Shell::run(const Syntax& node) {
  surroundings_.spend(1);
  if (depth_ > deepest_shell) return std::nullopt;
  const Scoped deeper(depth_, depth_ + 1);
  const std::string& kind = node.kind;
  const bool is_arithmetic = node.children.size() > 2 && is_token(node.children.front(), "((");
  if (is_arithmetic) {
    const auto number = calculate(node.children[1]);
    return number ? Status(*number != 0) : std::nullopt;
  }
  if (kind == "command") return run_command(node);
  if (kind == "redirected_statement") return run_redirected(node);
  if (kind == "list") return run_list(node);
  if (kind == "if_statement") return run_if(node.children);
  if (kind == "case_statement") return run_case(as_in_shell(expand_joined({&node["value"], 1})), node.children);
  if (kind == "for_statement") return run_for(node);
  if (kind == "while_statement" || kind == "c_style_for_statement") return run_while(node);
  if (kind == "test_command") return node.children.size() == 3 ? test(node.children[1]) : std::nullopt;
  if (kind == "variable_assignment") {
    assign(node);
  } else if (kind == "declaration_command" || kind == "unset_command") {
    declare(node);
  } else if (kind == "function_definition") {
    state_.functions[node["name"].text()] = &node["body"];
  } else if (kind == "subshell") {
    const Scoped inner(state_, state_);
    return run_all(node.children);
  } else {
    const Status status = run_all(node.children);
    return status && kind == "negated_command" ? Status(!*status) : status;
  }
  return true;
}

Shell::Status Shell::branch(Status condition, const std::function<Status()>& taken,
                            const std::function<Status()>& otherwise) {
  if (condition) return *condition ? taken() : otherwise();
  const Scoped forked(forks_, forks_ + 1);
  surroundings_.spend(std::ssize(state_.variables));
  const State before = state_;
  const Status first_status = taken();
  State first = std::exchange(state_, before);
  const Status second_status = otherwise();
  if (first.flow == Flow::exited) return second_status;
  if (state_.flow == Flow::exited) {
    state_ = std::move(first);
    return first_status;
  }
  for (const auto& [name, variable] : first.variables) state_.variables[name].is_exported |= variable.is_exported;
  for (auto& [name, variable] : state_.variables)
    variable.items = common_start(name, first.variables[name].items, variable.items);
  state_.functions.merge(first.functions);
  state_.flow = std::min(state_.flow, first.flow);
  return first_status == second_status ? first_status : std::nullopt;
}

Shell::Status Shell::run_list(const Syntax& node) {
  if (node.children.size() != 3) return run_all(node.children);
  const bool goes_on_success = is_token(node.children[1], "&&");
  Redirection of_last = std::exchange(pending_, {});
  const Status left = run(node.children[0]);
  if (state_.flow != Flow::next) return left;
  const auto right = [&] {
    pending_ = of_last;
    return run(node.children[2]);
  };
  const auto nothing = [&] { return Status(!goes_on_success); };
  return branch(left ? Status(*left == goes_on_success) : left, right, nothing);
}

// From `if` or `elif` to the end of the statement.
Shell::Status Shell::run_if(std::span<const Syntax> nodes) {
  if (nodes.empty() || depth_ > deepest_shell) return true;
  const Scoped deeper(depth_, depth_ + 1);
  if (nodes.front().kind == "else_clause") return run(nodes.front());
  const auto is_clause = [](const Syntax& node) { return node.kind == "elif_clause" || node.kind == "else_clause"; };
  const auto rest = std::find_if(nodes.begin() + 1, nodes.end(), is_clause);
  const auto own = is_clause(nodes.front()) ? std::span(nodes.front().children) : std::span(nodes.begin(), rest);
  const auto then = std::ranges::find_if(own, [](const Syntax& node) { return is_token(node, "then"); });
  return branch(
      run_all({own.begin(), then}), [&] { return run_all({then, own.end()}); },
      [&] { return run_if({rest, nodes.end()}); });
}

Shell::Status Shell::run_case(const std::optional<std::string>& subject, std::span<const Syntax> nodes) {
  const auto item = std::ranges::find(nodes, "case_item", &Syntax::kind);
  if (item == nodes.end() || depth_ > deepest_shell) return true;
  const Scoped deeper(depth_, depth_ + 1);
  Status matches = false;
  for (const Syntax* written : item->all("value")) {
    const auto pattern = as_in_shell(expand_joined({written, 1}));
    const bool is_plain = subject && pattern && pattern->find('[') == std::string::npos;
    if (pattern == "*" || (is_plain && matches_glob(*pattern, *subject))) matches = true;
    if (!is_plain && matches == false) matches.reset();
  }
  const auto body = std::ranges::find_if(item->children, [](const Syntax& node) { return is_token(node, ")"); });
  return branch(
      matches, [&] { return run_all({body, item->children.end()}); },
      [&] { return run_case(subject, {item + 1, nodes.end()}); });
}

bool Shell::ends_loop() {
  const Flow flow = state_.flow;
  if (flow == Flow::continued || flow == Flow::broke) state_.flow = Flow::next;
  return flow > Flow::continued || surroundings_.is_hurried();
}

Shell::Status Shell::run_for(const Syntax& node) {
  Words items = node["value"] ? Words() : look_up("@");
  for (const Syntax* value : node.all("value")) {
    for (const Word& word : expand(*value)) items.push_back(word);
  }
  for (const Word& item : items) {
    state_.variables[node["variable"].text()].items = {item};
    run(node["body"]);
    if (ends_loop()) break;
  }
  return true;
}

// Also `for ((;;))`. Where the condition cannot be known, the body runs once or not at all.
Shell::Status Shell::run_while(const Syntax& node) {
  const bool is_counted = node.kind != "while_statement";
  const bool goes_on_success = node.children.empty() || !is_token(node.children.front(), "until");
  if (is_counted) calculate(node["initializer"]);
  for (int64_t round = 0; round < most_script_items; ++round) {
    Status holds;
    if (!is_counted) holds = run(node["condition"]);
    if (const auto number = is_counted ? calculate(node["condition"]) : std::nullopt) holds = *number != 0;
    if (holds && *holds != goes_on_success) break;
    const size_t launched = launches_.size();
    branch(holds ? Status(true) : holds, [&] { return run(node["body"]); }, [] { return true; });
    if (ends_loop() || !holds || (!is_counted && launches_.size() > launched)) break;
    if (is_counted) calculate(node["update"]);
  }
  return true;
}

}  // namespace willfit
