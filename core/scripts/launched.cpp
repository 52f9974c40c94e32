// Which command runs the job, and which script that command runs.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "scripts/scripts.h"
#include "scripts/shell/shell.h"
#include "scripts/shell/shell_text.h"
#include "scripts/workloads.h"

namespace willfit {
namespace {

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

// Its spans are those of the words in one line, quoted for a shell.
Launch typed_launch(const Surroundings& surroundings) {
  Launch launch{.folder = ".", .allocation = surroundings.allocation};
  int64_t begin = 0;
  for (const std::string& word : surroundings.request.command) {
    const int64_t end = begin + std::ssize(shell_word(word));
    launch.words.push_back({word, {.where = "the command", .span = {begin, end}}});
    begin = end + 1;
  }
  return launch;
}

Launch run_shell(const std::string& path, const Launch& given, Surroundings& surroundings) {
  const Syntax& tree = open_script(path, surroundings);
  Shell shell(surroundings);
  shell.run_launched(tree, given);
  const Launch* launch = choose_launch(shell.launches(), surroundings);
  if (!launch)
    throw BadInput("the script has no command that starts a job, such as python, torchrun or vllm serve", path);
  return *launch;
}

// The shell script that runs, with its arguments: from `-- bash job.sh 4`, or from a file and the words after --.
std::string find_shell_script(Surroundings& surroundings, Launch& launch) {
  std::string path = given_file(surroundings.request, true);
  Launch bare = launch;
  unwrap(bare);
  const auto is_shell = [](const Word& word) { return language_of(word.text) == Language::shell; };
  const auto named = std::ranges::find_if(bare.words, is_shell);
  if (named != bare.words.end() &&
      (named == bare.words.begin() || has_word("bash sh zsh source", program_of(bare.words)))) {
    // torchtitan's reader knows what its own scripts do.
    const bool is_stock =
        named == bare.words.begin() && has_word("run_train.sh run_llama_train.sh", program_of(bare.words));
    if (is_stock && path.empty() && !surroundings.files.script(named->text, Language::shell)) return {};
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

// A typed command that starts the job through a scheduler, a container or another shell.
std::optional<Launch> run_typed(const Launch& typed, Surroundings& surroundings) {
  const auto is_program = [](const Word& word) {
    return word.text != "sudo" && word.text.find('=') == std::string::npos;
  };
  const std::vector<Word> words(std::ranges::find_if(typed.words, is_program), typed.words.end());
  if (!has_word("srun salloc sbatch docker podman nerdctl ray bash sh", program_of(words))) return std::nullopt;
  Shell shell(surroundings);
  shell.run_line(typed);
  if (const Launch* launch = choose_launch(shell.launches(), surroundings)) return *launch;
  if (surroundings.request.files.empty()) {
    throw BadInput("it starts no job, such as python, torchrun or vllm serve. Add that, or the job's files",
                   "the command");
  }
  Launch bare = typed;  // which says only where the files' job runs
  unwrap(bare);
  return Launch{.folder = ".", .allocation = bare.allocation};
}

// What starts the job, unless that is the typed command as it stands. The user's own command or script wins over a
// manifest's.
std::optional<Launch> find_indirect_launch(Surroundings& surroundings) {
  const Request& request = surroundings.request;
  const std::optional<Workload> workload = open_workload(surroundings);
  Launch launch = typed_launch(surroundings);
  if (const std::string shell = find_shell_script(surroundings, launch); !shell.empty()) {
    if (workload)
      launch.variables.insert(launch.variables.begin(), workload->variables.begin(), workload->variables.end());
    return run_shell(shell, launch, surroundings);
  }
  if (workload && workload->runs_ollama() && program_of(launch.words) == "ollama") {
    launch.variables = workload->variables;
    return launch;
  }
  if (!workload || !request.command.empty()) return run_typed(launch, surroundings);
  auto found = run_workload(*workload, surroundings);
  if (!found && request.files.size() == 1 && request.framework.empty()) {
    throw BadInput(
        "it has no command that starts a job, or its script is not here. Add the job's files, or its command after --",
        workload->command.empty() ? workload->name : workload->command.front().provenance.where);
  }
  return found;
}

}  // namespace

Launched follow_launch(const Launch& launch, Surroundings& surroundings) {
  Launched launched{.command = command_of(launch, surroundings)};
  surroundings.allocation = launch.allocation;
  surroundings.files.enter(launch.folder);
  attach_script(launched, launch, surroundings);
  return launched;
}

Launched find_launch(Surroundings& surroundings) {
  const Request& request = surroundings.request;
  const std::string python = given_file(request, false);
  const std::optional<Launch> indirect = find_indirect_launch(surroundings);
  const Launch launch = indirect ? *indirect : typed_launch(surroundings);
  Launched launched;
  if (indirect) {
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
