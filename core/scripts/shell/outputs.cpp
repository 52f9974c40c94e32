// What the commands print that scripts compute their settings with.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/scoped.h"
#include "base/text.h"
#include "scripts/shell/shell.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

bool mentions(const Syntax& node, std::string_view part) {
  return node.text().find(part) != std::string::npos ||
         std::ranges::any_of(node.children, [&](const Syntax& child) { return mentions(child, part); });
}

std::optional<std::string> sequence(const std::vector<std::string>& operands) {
  const auto first = operands.size() == 2 ? parse_number(operands.front()) : 1;
  const auto last = operands.size() <= 2 ? parse_number(operands.back()) : std::nullopt;
  if (!first || !last) return std::nullopt;
  std::string lines;
  for (int64_t i = 0; i < most_script_items && *first + static_cast<double>(i) <= *last; ++i) {
    lines += text("{}\n", *first + static_cast<double>(i));
  }
  return lines;
}

// `expr` over whole numbers, without brackets.
std::optional<std::string> arithmetic_of(const std::vector<std::string>& operands) {
  constexpr double largest = 1e15;  // all below it are exact
  if (operands.size() % 2 == 0) return std::nullopt;
  double sum = 0;
  double term = 0;
  for (size_t i = 0; i < operands.size(); i += 2) {
    const std::string sign = i == 0 ? "+" : operands[i - 1];
    const auto number = parse_number(operands[i]);
    if (!number || *number != std::trunc(*number) || !has_word("+ - * / %", sign)) return std::nullopt;
    if (has_word("+ -", sign)) {
      sum += std::exchange(term, sign == "+" ? *number : -*number);
    } else if (sign == "*") {
      term *= *number;
    } else {
      if (*number == 0) return std::nullopt;
      term = sign == "/" ? std::trunc(term / *number) : std::fmod(term, *number);
    }
    if (std::abs(sum) + std::abs(term) >= largest) return std::nullopt;
  }
  return std::to_string(static_cast<int64_t>(sum + term));
}

}  // namespace

std::optional<std::string> Shell::output_of(const Words& words, const Redirection& redirection) {
  const std::string& program = words.front().text;
  std::vector<std::string> operands;
  for (const Word& word : std::span(words).subspan(1)) {
    if (!operands.empty() || !has_word("-e -n -f --", word.text)) operands.push_back(word.text);
  }
  if (program == "echo") return join(operands, " ") + "\n";
  if (program == "pwd") return state_.folder;
  if (program == "tee" || (program == "cat" && operands.empty())) return redirection.input;
  if (operands.empty()) return std::nullopt;
  if (program == "expr") return arithmetic_of(operands);
  if (program == "seq") return sequence(operands);
  if (operands.size() > 1) return std::nullopt;
  const std::string& path = operands.front();
  if (program == "dirname") return folder_of(path);
  if (program == "basename") return path.substr(path.rfind('/') + 1);
  return has_word("realpath readlink", program) ? std::optional(join_path(state_.folder, path)) : std::nullopt;
}

std::string Shell::substitute(const Syntax& node) {
  if ((mentions(node, "nvidia-smi") && mentions(node, "wc")) || mentions(node, "cuda.device_count()")) {
    return std::to_string(count_cards());
  }
  surroundings_.spend(std::ssize(state_.variables));
  const Scoped inner(state_, state_);
  const Scoped elsewhere(last_launch_, nullptr);
  const size_t launched = launches_.size();
  output_.reset();
  run_all(node.children);
  launches_.resize(launched);
  return output_ ? std::string(trim(*output_)) : unknown_text("(...)");
}

}  // namespace willfit
