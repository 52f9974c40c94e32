// A notebook's `!command`, `%magic` and `%%magic`, which arrive as the calls that IPython makes of them.
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "scripts/python/interpreter.h"

namespace willfit::python {

// {name} and $name stand for Python's variables. Any other is left to the shell.
std::string Interpreter::interpolate(const std::string& line) {
  const auto in_name = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  std::string result;
  for (size_t i = 0; i < line.size() && result.size() <= most_script_bytes; ++i) {
    const bool is_braced = line[i] == '{' && !result.ends_with('$');
    size_t end = i + 1;
    while ((is_braced || line[i] == '$') && end < line.size() && in_name(line[end])) ++end;
    const std::string name = line.substr(i + 1, end - i - 1);
    if (name.empty() || (is_braced && line[end] != '}')) {
      result += line[i];
      continue;
    }
    result += spelling_of(look_up(name)).value_or("$" + name);
    i = is_braced ? end : end - 1;
  }
  return result;
}

void Interpreter::run_shell(const std::string& code, const Syntax& holder) {
  for (const Field& variable : environment_->fields) {
    if (!variable.written) continue;
    const auto value = spelling_of(variable.value);
    shell_.export_variable(variable.name,
                           {value.value_or(""), {.where = variable.written->where(), .known = value.has_value()}});
  }
  const Syntax* tree = nullptr;
  try {
    tree = &surroundings_.files.snippet(code, Language::shell, holder);
  } catch (const BadInput&) {
    surroundings_.assume(text("The shell code at {} could not be parsed, and was left out.", holder.where()));
    return;
  }
  shell_.run_script(*tree, {}, forks_ == 0);
}

void Interpreter::run_magic(std::string_view method, const Contents& arguments) {
  std::array<std::string, 3> given;
  for (size_t i = 0; i < given.size(); ++i)
    given[i] = spelling_of(arguments.argument(i, "").value_or(Datum())).value_or("");
  if (!arguments.node) return;
  const Syntax& holder = *arguments.node;
  const std::string& name = given[0];
  if (method == "system") {
    run_shell(interpolate(given[0]), holder);
  } else if (method == "run_cell_magic" && has_word("bash sh shell", name)) {
    run_shell(given[2], holder);
  } else if (const auto words = split(given[1], " ");
             method == "run_cell_magic" && name == "writefile" && !words.empty()) {
    const Syntax start{.file = holder.file, .line = holder.line + 1};
    surroundings_.files.write(words.back(), given[2], start, words.front() == "-a");
  } else if (has_word("pip uv cd run", name)) {
    run_shell(text("{} {}", name == "run" ? "python" : name, interpolate(given[1])), holder);
  } else if (const size_t end = given[1].find(given[1].find('=') == std::string::npos ? ' ' : '=');
             has_word("env set_env", name) && end != std::string::npos) {
    const std::string value = interpolate(std::string(trim(given[1].substr(end + 1))));
    set_item(Datum(*environment_), Datum(trim(given[1].substr(0, end))), Datum(value), &holder);
  }
}

}  // namespace willfit::python
