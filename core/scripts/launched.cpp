// Which command runs the job, and which script that command runs.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "scripts/scripts.h"
#include "scripts/shell/shell.h"

namespace willfit {
namespace {

std::string name_of(const std::string& path) { return path.substr(path.find_last_of("/\\") + 1); }

// The one file of the request that is a shell script, or the one that is Python.
std::string given_file(const Request& request, bool is_shell) {
  std::string found;
  for (const std::string& path : request.files) {
    const auto language = language_of(path);
    if (!language || (language == Language::shell) != is_shell) continue;
    if (!found.empty())
      throw BadInput(text("give one script. What {} imports or sources is found beside it", found), path);
    found = path;
  }
  return found;
}

const Syntax& open_script(const std::string& path, Surroundings& surroundings) {
  surroundings.script = path;
  const Syntax* tree = surroundings.files.script(path, language_of(path).value_or(Language::shell));
  if (!tree) throw BadInput("there is no such file", path);
  if (tree->children.empty()) throw BadInput("the script is empty", path);
  surroundings.files.look_in(folder_of(path));
  return *tree;
}

// Where the Python file stands among a command's words.
std::vector<Word>::const_iterator find_script(const std::vector<Word>& words, const Command& command) {
  const auto is_python = [](const std::string& word) {
    return language_of(word).value_or(Language::shell) != Language::shell;
  };
  const auto named = std::ranges::find_if(command.program, is_python);
  return named == command.program.end() ? words.end() : std::ranges::find(words, *named, &Word::text);
}

void attach_script(Launched& launched, const Launch& launch, Surroundings& surroundings) {
  const auto named = find_script(launch.words, launched.command);
  launched.arguments.assign(named, launch.words.end());
  JobFiles& files = surroundings.files;
  if (named == launch.words.end()) {
    if (!launch.input.empty()) launched.script = files.script(launch.input, Language::python);
    launched.arguments = {{"-"}};
    return;
  }
  const Language language = language_of(named->text).value_or(Language::python);
  // "$ROOT/train.py" is looked for without what cannot be known.
  const std::string path = named->provenance.known ? named->text : named->text.substr(named->text.find('/') + 1);
  launched.script = files.script(path, language);
  if (launched.script) surroundings.script = path;
}

Launch as_launch(const std::vector<std::string>& words) {
  Launch launch{.folder = "."};
  for (const std::string& word : words) launch.words.push_back({word, {.where = "the command"}});
  return launch;
}

Launch run_shell(const std::string& path, const Launch& given, Surroundings& surroundings) {
  const Syntax& tree = open_script(path, surroundings);
  Shell shell(surroundings);
  for (const Word& variable : given.variables) {
    const size_t equals = variable.text.find('=');
    shell.export_variable(variable.text.substr(0, equals), {variable.text.substr(equals + 1), variable.provenance});
  }
  shell.run_script(tree, given.words);
  const Launch* launch = choose_launch(shell.launches(), surroundings);
  if (!launch)
    throw BadInput("the script has no command that starts a job, such as python, torchrun or vllm serve", path);
  return *launch;
}

// The shell script that runs, with its arguments: from `-- bash job.sh 4`, or from a file and the words after --.
std::string find_shell_script(const Request& request, Launch& launch) {
  std::string path = given_file(request, true);
  Launch bare = launch;
  unwrap(bare);
  const auto is_shell = [](const Word& word) { return language_of(word.text) == Language::shell; };
  const auto named = std::ranges::find_if(bare.words, is_shell);
  if (named != bare.words.end() &&
      (named == bare.words.begin() || has_word("bash sh zsh source sbatch", name_of(bare.words.front().text)))) {
    if (path.empty()) path = named->text;
    bare.words.erase(bare.words.begin(), named + 1);
  } else if (!path.empty() && rank_of(bare.words) > 0) {
    throw BadInput("the script holds a launch command, and so do the words after --. Give one of them", path);
  }
  if (path.empty()) return path;
  bare.words.insert(bare.words.begin(), {path});
  launch = std::move(bare);
  return path;
}

}  // namespace

Launched follow_launch(const Launch& launch, Surroundings& surroundings) {
  Launched launched{.command = command_of(launch, surroundings)};
  surroundings.files.enter(launch.folder);
  attach_script(launched, launch, surroundings);
  return launched;
}

Launched find_launch(Surroundings& surroundings) {
  const Request& request = surroundings.request;
  Launch launch = as_launch(request.command);
  const std::string python = given_file(request, false);
  Launched launched;
  if (const std::string shell = find_shell_script(request, launch); !shell.empty()) {
    launch = run_shell(shell, launch, surroundings);
    launched = follow_launch(launch, surroundings);
  } else {
    launched.command = parse_command(request.command);
    if (python.empty()) attach_script(launched, launch, surroundings);
  }
  if (python.empty()) return launched;

  launched.script = &open_script(python, surroundings);
  launched.is_given = true;
  auto named = find_script(launch.words, launched.command);
  if (launched.command.program.empty()) {
    launched.command.program = {"python", python};
    named = std::ranges::find_if(launch.words, [](const Word& word) { return word.text.starts_with('-'); });
  } else if (named != launch.words.end()) {
    ++named;
  }
  launched.arguments = {{python}};
  launched.arguments.insert(launched.arguments.end(), named, launch.words.cend());
  return launched;
}

}  // namespace willfit
