#include "settings/command.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "settings/launcher.h"

namespace willfit {
namespace {

bool is_assignment(const std::string& word) {
  const size_t equals = word.find('=');
  const auto in_name = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  return equals != std::string::npos && equals > 0 && std::ranges::all_of(word.substr(0, equals), in_name);
}

// As transformers' HfArgumentParser reads it, with dashes for underscores and "--no_name" for false.
Value::Entry make_flag(std::string name, Value::List values) {
  std::ranges::replace(name, '-', '_');
  if (values.size() == 1) return {name, values.front()};
  if (!values.empty()) return {name, values};
  if (name.starts_with("no_") && name != "no_cuda") return {name.substr(3), false};
  return {name, true};
}

// "{wandb_token}", as examples leave it for the user to fill in.
bool is_placeholder(const std::string& word) {
  const auto in_name = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  return word.size() > 2 && word.ends_with('}') && std::ranges::all_of(word.substr(1, word.size() - 2), in_name);
}

// "-ngl", and not "-1".
bool is_short_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && std::isalpha(static_cast<unsigned char>(word[1]));
}

// Until the script is named, a short flag is Python's own.
bool awaits_script(const std::vector<std::string>& program) {
  return !program.empty() && program.front().find("python") != std::string::npos &&
         (program.size() == 1 ? !program.front().ends_with(".py") : program.back().starts_with('-'));
}

}  // namespace

Command parse_command(const std::vector<std::string>& words) {
  Command command;
  auto word = words.begin();
  for (; word != words.end() && (*word == "env" || is_assignment(*word)); ++word) {
    const size_t equals = word->find('=');
    if (equals != std::string::npos) command.variables.push_back({word->substr(0, equals), word->substr(equals + 1)});
  }
  while (word != words.end() && has_word("nohup time exec uv poetry run", *word)) ++word;
  word += read_launcher({word, words.end()}, command);
  const auto at_value = [&] {
    if (word == words.end() || word->starts_with("--")) return false;
    return !is_short_flag(*word) || (command.flags.empty() && awaits_script(command.program));
  };
  while (at_value()) command.program.push_back(*word++);
  while (word != words.end()) {
    const std::string flag = word->substr(word->starts_with("--") ? 2 : 1);
    ++word;
    const size_t equals = flag.find('=');
    Value::List values;
    if (equals != std::string::npos) values.emplace_back(flag.substr(equals + 1));
    while (at_value()) values.emplace_back(*word++);
    if (!flag.empty()) command.flags.push_back(make_flag(flag.substr(0, equals), std::move(values)));
  }
  return command;
}

Provenance provenance_of(const Command& command, std::string_view name) {
  const std::vector<Word>& words = command.in_script;
  for (size_t i = words.size(); i-- > 0;) {
    const std::string& word = words[i].text;
    std::string spelt = word.substr(0, word.find('=')).erase(0, word.find_first_not_of('-'));
    std::ranges::replace(spelt, '-', '_');
    if (!word.starts_with('-') && !is_assignment(word)) continue;
    if (spelt != name && spelt != "no_" + std::string(name)) continue;
    const bool value_follows =
        word.find('=') == std::string::npos && i + 1 < words.size() && !words[i + 1].text.starts_with('-');
    return words[value_follows ? i + 1 : i].provenance;
  }
  return {.where = words.empty() ? "the command" : words.back().provenance.where};
}

void add_command(Settings& settings, const Command& command, Sources& sources) {
  for (const Value::Entry& variable : command.variables) {
    settings.add_written("env." + variable.key, variable.value, provenance_of(command, variable.key));
  }
  for (const Value::Entry& flag : command.launcher_flags) {
    settings.add_written(flag.key, flag.value, provenance_of(command, flag.key.substr(flag.key.rfind('.') + 1)));
  }
  for (const Value::Entry& flag : command.flags) {
    const Provenance provenance = provenance_of(command, flag.key);
    const auto* string = flag.value.get<std::string>();
    const bool is_json = provenance.known && string && trim(*string).starts_with('{') && !is_placeholder(*string);
    settings.add_written(flag.key, is_json ? sources.parse_json(*string, "--" + flag.key) : flag.value, provenance);
  }
}

}  // namespace willfit
