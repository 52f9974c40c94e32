// What one command does: to the shell's state, to the files, or as a launch.
#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "base/scoped.h"
#include "base/text.h"
#include "clusters/gcsfuse.h"
#include "scripts/shell/shell.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

constexpr int deepest_script = 60;

// A job that runs got past its set-up. Only a command that asks a question may go either way.
constexpr std::string_view questions = "command curl getopts grep hash nvidia-smi pgrep ping test type which";

std::string joined(std::span<const Word> words) {
  std::string line;
  for (const Word& word : words) line += (line.empty() ? "" : " ") + without_marks(word).text;
  return line;
}

}  // namespace

Shell::Status Shell::run_command(const Syntax& node) {
  Redirection redirection = std::exchange(pending_, {});
  Launch launch{.folder = state_.folder, .allocation = state_.allocation};
  for (const Syntax& part : node.children) {
    if (part.kind == "variable_assignment") {
      const std::string value = expand_joined({&part["value"], 1});
      Words& words = part["name"].text().starts_with('-') ? launch.words : launch.variables;
      words.push_back({part["name"].text() + "=" + value, {.where = part.where(), .span = part.span}});
    } else if (part.role == "redirect") {
      redirect(part, redirection);
    } else {
      std::ranges::copy(expand(part), std::back_inserter(launch.words));
    }
  }
  launch.words.insert(launch.words.end(), redirection.words.begin(), redirection.words.end());
  // A backslash with a space or a comment after it leaves a word of one space.
  std::erase_if(launch.words, [](const Word& word) { return word.text == " " || word.text == "\t"; });
  if (continues_launch(launch.words)) return true;
  last_launch_ = nullptr;
  unwrap(launch);
  output_ = redirection.input;
  return launch.words.empty() ? true : run_words(launch, node, redirection);
}

void Shell::run_line(Launch launch) {
  unwrap(launch);
  if (launch.words.empty()) return;
  const Syntax holder{.file = std::make_shared<const std::string>(launch.words.front().provenance.where)};
  run_words(launch, holder, {});
  last_launch_ = nullptr;
}

void Shell::run_launched(const Syntax& tree, const Launch& launch) {
  enter(tree, launch);
  run_script(tree, launch.words);
}

// The state in which a new shell starts.
void Shell::enter(const Syntax& tree, const Launch& launch) {
  std::erase_if(state_.variables,
                [&](const auto& entry) { return !entry.second.is_exported || !launch.inherits(entry.first); });
  for (const Word& variable : launch.variables) {
    const size_t equals = variable.text.find('=');
    export_variable(variable.text.substr(0, equals), {variable.text.substr(equals + 1), variable.provenance});
  }
  state_.folder = launch.folder;
  state_.allocation = launch.allocation;
  read_directives(tree, launch.submitted);
}

// A command that was pasted without some of its backslashes.
bool Shell::continues_launch(const Words& words) {
  if (!last_launch_ || words.empty()) return false;
  Words& launch = launches_.back().words;
  const auto is_script = [](const Word& word) { return word.text.ends_with(".py"); };
  const bool lacks_script =
      has_word("torchrun accelerate deepspeed", launch.front().text) && std::ranges::none_of(launch, is_script);
  if (!words.front().text.starts_with('-') && !(lacks_script && is_script(words.front()))) return false;
  surroundings_.assume(
      text("The lines after {} belong to its command. In a shell, each needs a backslash as its last character.",
           last_launch_->where()));
  std::ranges::copy(unmarked(words), std::back_inserter(launch));
  return true;
}

Shell::Status Shell::run_function(const Syntax& body, Words arguments) {
  if (!state_.arguments.empty()) arguments.front() = state_.arguments.front();
  const Scoped called(state_.arguments, arguments);
  const Scoped locals(shadowed_, {});
  const Status status = depth_ < deepest_script ? run(body) : std::nullopt;
  for (const auto& [name, variable] : shadowed_) state_.variables[name] = variable;
  if (state_.flow != Flow::returned) return status;
  state_.flow = Flow::next;
  return std::nullopt;
}

Shell::Status Shell::run_words(Launch launch, const Syntax& node, const Redirection& redirection) {
  const std::string program = launch.words.front().text;
  if (const auto function = state_.functions.find(program); function != state_.functions.end()) {
    return run_function(*function->second, launch.words);
  }
  if (const auto status = run_builtin(launch, node)) return *status;
  if (has_word("source . bash sh zsh eval", program_of(launch.words)) || language_of(program) == Language::shell) {
    return run_other_script(launch, node);
  }
  output_ = output_of(launch.words, redirection);
  const bool is_tee = program == "tee" && launch.words.size() == 2 && redirection.input;
  if (output_ && (redirection.output || is_tee)) {
    const std::string path = is_tee ? without_marks(launch.words.back()).text : redirection.output.value_or("");
    const Syntax& start = redirection.here_document ? *redirection.here_document : node;
    surroundings_.files.write(join_path(state_.folder, path), without_marks({*output_}).text, start,
                              redirection.appends);
  }

  launch.words = unmarked(launch.words);
  if (program == "gcsfuse") state_.allocation.file_cache = cache_of_command(std::span(launch.words).subspan(1));
  for (const Requirement& requirement : installs_of(launch.words)) {
    if (forks_ == 0) surroundings_.installs.push_back(requirement);
  }
  const bool is_question = has_word(questions, program) || (launch.words.size() > 1 && launch.words[1].text == "-c");
  if (rank_of(launch.words) > 0 && std::ssize(launches_) < most_script_items) add_launch(launch, node, redirection);
  return is_question ? std::nullopt : Status(true);
}

void Shell::add_launch(Launch launch, const Syntax& node, const Redirection& redirection) {
  Words variables;
  for (const auto& [name, variable] : state_.variables) {
    if (!variable.is_exported || variable.items.empty() || !launch.inherits(name)) continue;
    variables.push_back({name + "=" + variable.items.front().text, variable.items.front().provenance});
  }
  launch.variables.insert(launch.variables.begin(), variables.begin(), variables.end());
  launch.variables = unmarked(launch.variables);
  if (redirection.here_document && redirection.input) {
    launch.input = text("/dev/stdin.{}", launches_.size());
    surroundings_.files.write(launch.input, without_marks({*redirection.input}).text, *redirection.here_document);
  }
  launches_.push_back(std::move(launch));
  last_launch_ = &node;
}

std::optional<Shell::Status> Shell::run_builtin(const Launch& launch, const Syntax& node) {
  const Words& words = launch.words;
  const std::string& name = words.front().text;
  if (name == "false" || (name == "getopts" && state_.arguments.size() < 2)) return Status(false);
  if (name == "cd" || name == "pushd") {
    if (words.size() > 1) state_.folder = join_path(state_.folder, without_marks(words.back()).text);
  } else if (name == "shift") {
    const auto count = static_cast<size_t>(std::clamp(parse_number(words.back().text).value_or(1), 0.0, 1e6));
    for (size_t i = 0; i < count && state_.arguments.size() > 1; ++i)
      state_.arguments.erase(state_.arguments.begin() + 1);
  } else if (name == "read") {
    const std::string& target = words.back().text;
    const std::string input = std::exchange(output_, {}).value_or(unknown_text(target));
    state_.variables[target].items = {{input, {.where = node.where()}}};
    return std::optional<Status>(std::in_place);
  } else if (name == "exit") {
    // A script that asks for its arguments and stops still shows its job.
    if (forks_ > 0 || !launches_.empty()) state_.flow = Flow::exited;
  } else if (has_word("break continue return", name)) {
    state_.flow = name == "return" ? Flow::returned : Flow::continued;
    if (name == "break") state_.flow = Flow::broke;
  } else {
    return std::nullopt;
  }
  return Status(true);
}

Shell::Status Shell::run_other_script(const Launch& launch, const Syntax& node) {
  const Words& words = launch.words;
  const std::string& program = words.front().text;
  const bool shares_state = has_word("source . eval", program);
  auto script = words.begin() + (language_of(program) == Language::shell ? 0 : 1);
  while (script != words.end() && script->text.starts_with('-')) ++script;
  if (script == words.end() || depth_ > deepest_script) return true;

  const Syntax* tree = nullptr;
  if (program == "eval" || (script != words.begin() && has_word("-c -lc -xc -ec", (script - 1)->text))) {
    tree = &surroundings_.files.snippet(joined({script, program == "eval" ? words.end() : script + 1}), Language::shell,
                                        node);
  } else if (!script->text.ends_with("activate") && !script->text.ends_with("conda.sh") &&
             !script->text.ends_with("rc")) {
    const std::string path = without_marks(*script).text;
    tree = surroundings_.files.script(join_path(launch.folder, path), Language::shell);
    // A container's folder is not here, but its script may be.
    if (!tree && launch.allocation.image) tree = surroundings_.files.script(path, Language::shell);
    if (!tree && shares_state) {
      surroundings_.assume(text("{} is not here, so it was taken to set nothing.", path));
    }
  }
  if (!tree) return true;
  surroundings_.spend(1000);
  if (shares_state) {
    const Status status = run(*tree);
    if (state_.flow == Flow::returned) state_.flow = Flow::next;
    return status;
  }
  const Scoped child(state_, state_);
  enter(*tree, launch);
  state_.arguments.assign(script, words.end());
  return run(*tree);
}

}  // namespace willfit
