// The commands that start another, and what the scheduler and the container among them say of the machine.
#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"
#include "clusters/docker.h"
#include "clusters/slurm.h"
#include "scripts/shell/launch_line.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

struct Wrapper {
  std::string_view names;
  std::string_view valued_flags;  // those whose value is the next word
  std::string_view verb = {};
  size_t operands = 0;
};

constexpr std::array wrappers{
    Wrapper{"nohup time exec sudo setsid unbuffer", "-u -o -f"},
    Wrapper{"env", "-u -C"},
    Wrapper{"nice stdbuf numactl", "-n -N -m -C -i -o -e"},
    Wrapper{"timeout taskset", "-s -k", "", 1},
    Wrapper{"uv poetry pipenv pixi pdm", "--with --python -p --extra --group --project --directory -e", "run"},
    Wrapper{"conda mamba micromamba", "-n --name -p --prefix", "run"},
    Wrapper{"singularity apptainer", "-B --bind --env --overlay --pwd", "exec", 1},
};

bool is_assignment(const std::string& word) {
  const auto end =
      std::ranges::find_if(word, [](unsigned char letter) { return !std::isalnum(letter) && letter != '_'; });
  return end != word.begin() && end != word.end() && *end == '=';
}

void replace_front(std::vector<Word>& words, size_t length, const std::vector<Word>& others = {}) {
  words.erase(words.begin(), words.begin() + static_cast<std::ptrdiff_t>(std::min(length, words.size())));
  words.insert(words.begin(), others.begin(), others.end());
}

bool drop_plain_wrapper(Launch& launch) {
  std::vector<Word>& words = launch.words;
  if (is_assignment(words.front().text)) {
    launch.variables.push_back(words.front());
    replace_front(words, 1);
    return true;
  }
  for (const Wrapper& wrapper : wrappers) {
    if (!has_word(wrapper.names, program_of(words))) continue;
    if (!wrapper.verb.empty() && (words.size() < 2 || words[1].text != wrapper.verb)) return false;
    size_t next = wrapper.verb.empty() ? 1 : 2;
    while (next < words.size() && words[next].text.starts_with('-')) {
      next += has_word(wrapper.valued_flags, words[next].text) ? 2 : 1;
    }
    replace_front(words, next + wrapper.operands);
    return true;
  }
  return false;
}

// `ray job submit [options] -- COMMAND`
bool drop_ray(Launch& launch) {
  std::vector<Word>& words = launch.words;
  const auto dashes = std::ranges::find(words, "--", &Word::text);
  if (program_of(words) != "ray" || words.size() < 3 || words[2].text != "submit" || dashes == words.end())
    return false;
  replace_front(words, dashes + 1 - words.begin());
  return true;
}

bool drop_slurm(Launch& launch) {
  std::vector<Word>& words = launch.words;
  const std::string program = program_of(words);
  if (!has_word("srun salloc sbatch", program)) return false;
  const Provenance place = words.front().provenance;
  ToolOptions options;
  do {  // a variable that is not set, such as $SRUN_ARGS, is no word
    replace_front(words, 1);
    const ToolOptions more = slurm_options(unmarked(words));
    options.all.insert(options.all.end(), more.all.begin(), more.all.end());
    replace_front(words, more.length);
  } while (
      words.size() > 1 && as_in_shell(words.front().text) == "" && program == "srun" &&
      (words[1].text.starts_with('-') || rank_of({words.begin() + 1, words.end()}) > 0 || words[1].text == "bash"));
  if (program != "sbatch") {
    apply_slurm(options, launch.allocation);
    launch.allocation.starts_tasks = program == "srun";
    return true;
  }
  if (const Word* line = options.last("--wrap")) words = {{"-c", place}, *line};
  replace_front(words, 0, {{"bash", place}});
  launch.submitted = std::move(options);
  return true;
}

bool drop_docker(Launch& launch) {
  if (!has_word("docker podman nerdctl", program_of(launch.words))) return false;
  const auto run = read_docker_run(unmarked(launch.words), launch.allocation);
  if (!run) return false;
  replace_front(launch.words, run->length, run->entrypoint);
  for (Word& word : launch.words) {
    const std::string outside = run->outside(word.text);
    if (outside != word.text)
      word.provenance.span = {word.provenance.span.end, word.provenance.span.end};  // not as written
    word.text = outside;
  }
  launch.passed = run->passed;
  std::erase_if(launch.variables, [&](const Word& variable) {
    return !launch.inherits(variable.text.substr(0, variable.text.find('=')));
  });
  launch.variables.insert(launch.variables.end(), run->variables.begin(), run->variables.end());
  if (!run->folder.empty()) launch.folder = join_path(launch.folder, run->folder);
  return true;
}

}  // namespace

bool Launch::inherits(const std::string& name) const { return !passed || std::ranges::count(*passed, name) > 0; }

void unwrap(Launch& launch) {
  while (!launch.words.empty() &&
         (drop_plain_wrapper(launch) || drop_ray(launch) || drop_slurm(launch) || drop_docker(launch))) {
  }
}

}  // namespace willfit
