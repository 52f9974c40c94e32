#pragma once

#include <optional>
#include <string>
#include <vector>

#include "clusters/options.h"
#include "scripts/surroundings.h"
#include "settings/command.h"

namespace willfit {

// A command of a shell script that may start the job.
struct Launch {
  std::vector<Word> variables;  // as NAME=value
  std::vector<Word> words;
  std::string folder;
  std::string input;  // the path that its here-document is kept under, for `python -`
  Allocation allocation;
  ToolOptions submitted;                           // the flags of `sbatch`, which win over the script's own
  std::optional<std::vector<std::string>> passed;  // in a container, the only variables that come from outside

  bool inherits(const std::string& name) const;
};

// Moves the NAME=value words at its front to its variables, and drops srun, nohup and the like with their flags.
// What Slurm and `docker run` ask for goes to its allocation.
void unwrap(Launch& launch);
// The name of the first word, without its folder.
std::string program_of(const std::vector<Word>& words);
// How surely these words start a job. 0 if they do not.
int rank_of(const std::vector<Word>& words);
// The likeliest, and the first of those. Null if there is none.
const Launch* choose_launch(const std::vector<Launch>& launches, Surroundings& surroundings);
Command command_of(const Launch& launch, Surroundings& surroundings);

// The requirements that a `pip install` names. None for any other command.
std::vector<Requirement> installs_of(const std::vector<Word>& words);

}  // namespace willfit
