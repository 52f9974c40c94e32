// Arithmetic, and the tests in [ ] and [[ ]].
#include <cmath>

#include "base/scoped.h"
#include "base/text.h"
#include "scripts/shell/shell.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

std::optional<int64_t> as_whole(std::optional<double> number) {
  const bool is_exact = number && std::abs(*number) < 1e15;
  return is_exact ? std::optional(static_cast<int64_t>(*number)) : std::nullopt;
}

std::optional<bool> compare(std::string_view operation, int64_t left, int64_t right) {
  if (has_word("== -eq", operation)) return left == right;
  if (has_word("!= -ne", operation)) return left != right;
  if (has_word("< -lt", operation)) return left < right;
  if (has_word("<= -le", operation)) return left <= right;
  if (has_word("> -gt", operation)) return left > right;
  if (has_word(">= -ge", operation)) return left >= right;
  if (operation == "&&") return left != 0 && right != 0;
  if (operation == "||") return left != 0 || right != 0;
  return std::nullopt;
}

std::optional<int64_t> apply(std::string_view operation, std::optional<int64_t> left, std::optional<int64_t> right) {
  if (!left || !right) return std::nullopt;
  const auto first = static_cast<double>(*left);
  const auto second = static_cast<double>(*right);
  if (operation == "+") return as_whole(first + second);
  if (operation == "-") return as_whole(first - second);
  if (operation == "*") return as_whole(first * second);
  if (operation == "**") return as_whole(std::pow(first, second));
  if (operation == "<<") return as_whole(first * std::pow(2, second));
  if (operation == "/" && *right != 0) return *left / *right;
  if (operation == "%" && *right != 0) return *left % *right;
  const auto holds = compare(operation, *left, *right);
  return holds ? std::optional<int64_t>(*holds ? 1 : 0) : std::nullopt;
}

}  // namespace

void Shell::set_number(const std::string& name, std::optional<int64_t> number, const Syntax& node) {
  state_.variables[name].items = {{number ? std::to_string(*number) : unknown_text(name), {.where = node.where()}}};
}

std::optional<int64_t> Shell::calculate_binary(const Syntax& node) {
  const Syntax& left = node.children.front();
  const std::string& operation = node.children[1].text();
  const auto right = calculate(node.children.back());
  if (!has_word("= += -= *= /=", operation)) return apply(operation, calculate(left), right);
  const auto result = operation == "=" ? right : apply(operation.substr(0, 1), calculate(left), right);
  set_number(left.text(), result, node);
  return result;
}

std::optional<int64_t> Shell::calculate_unary(const Syntax& node) {
  const bool is_postfix = node.kind == "postfix_expression";
  const Syntax& operand = node.children[is_postfix ? 0 : 1];
  const std::string& operation = node.children[is_postfix ? 1 : 0].text();
  const auto before = calculate(operand);
  if (operation.size() == 1) return apply(operation == "!" ? "==" : operation, 0, before);
  const auto after = apply(operation.substr(0, 1), before, 1);
  set_number(operand.text(), after, node);
  return is_postfix ? before : after;
}

std::optional<int64_t> Shell::calculate(const Syntax& node) {
  surroundings_.spend(1);
  if (depth_ > deepest_shell) return std::nullopt;
  const Scoped deeper(depth_, depth_ + 1);
  const std::string& kind = node.kind;
  const std::vector<Syntax>& parts = node.children;
  if (has_word("binary_expression variable_assignment", kind) && parts.size() == 3) return calculate_binary(node);
  if (kind == "parenthesized_expression" && parts.size() == 3) return calculate(parts[1]);
  if (kind == "ternary_expression") {
    const auto condition = calculate(node["condition"]);
    return condition ? calculate(node[*condition != 0 ? "consequence" : "alternative"]) : std::nullopt;
  }
  if (has_word("unary_expression postfix_expression", kind) && parts.size() == 2) return calculate_unary(node);
  const bool is_name = has_word("variable_name word subscript", kind) && !parse_number(node.text());
  const Words items = is_name ? look_up(node) : Words{{expand_joined({&node, 1})}};
  return items.size() == 1 ? as_whole(parse_number(trim(items.front().text))) : std::nullopt;
}

Shell::Status Shell::test(const Syntax& node) {
  const std::vector<Syntax>& parts = node.children;
  if (node.kind == "parenthesized_expression" && parts.size() == 3) return test(parts[1]);
  if (node.kind == "binary_expression" && parts.size() == 3) return test_binary(parts);
  const bool is_unary = node.kind == "unary_expression" && parts.size() == 2;
  const std::string operation = is_unary ? parts.front().text() : "-n";
  if (operation == "!") {
    const Status inner = test(parts.back());
    return inner ? Status(!*inner) : inner;
  }
  if (!has_word("-n -z", operation)) return std::nullopt;
  const auto value = as_in_shell(expand_joined({is_unary ? &parts.back() : &node, 1}));
  return value ? Status(value->empty() == (operation == "-z")) : std::nullopt;
}

Shell::Status Shell::test_binary(std::span<const Syntax> parts) {
  const std::string& operation = parts[1].text();
  if (has_word("&& || -a -o", operation)) {
    const bool decisive = has_word("|| -o", operation);
    const Status first = test(parts.front());
    const Status second = test(parts.back());
    if (first == decisive || second == decisive) return decisive;
    return first && second ? first : std::nullopt;
  }
  if (parts.front().kind.ends_with("_expression") || parts.back().kind.ends_with("_expression")) return std::nullopt;
  const auto left = as_in_shell(expand_joined(parts.first(1)));
  const auto right = as_in_shell(expand_joined(parts.last(1)));
  if (!left || !right) return std::nullopt;
  if (has_word("= == !=", operation)) return matches_glob(*right, *left) != (operation == "!=");
  const auto first = as_whole(parse_number(*left));
  const auto second = as_whole(parse_number(*right));
  return first && second && operation.starts_with('-') ? compare(operation, *first, *second) : std::nullopt;
}

}  // namespace willfit
