// What a scheduler reads in a script, and the variables that it sets for it.
#include <algorithm>

#include "base/text.h"
#include "clusters/slurm.h"
#include "scripts/shell/shell.h"

namespace willfit {

void Shell::read_directives(const Syntax& tree, const ToolOptions& submitted) {
  ToolOptions options;
  bool has_begun = false;
  for (const Syntax& node : tree.children) {
    if (node.kind != "comment") {
      has_begun = true;
    } else if (has_begun) {
      surroundings_.assume(text("Slurm ignores #SBATCH from {} on, since a command stands above it.", node.where()));
      break;
    } else {
      std::ranges::copy(directive_options(node.text(), node.where()).all, std::back_inserter(options.all));
    }
  }
  std::ranges::copy(submitted.all, std::back_inserter(options.all));
  if (!options.all.empty()) apply_slurm(options, state_.allocation);
}

int64_t Shell::count_cards() const {
  return std::ssize(resolve_hardware(surroundings_.request, surroundings_.sources, state_.allocation).gpus);
}

std::optional<int64_t> Shell::scheduled(const std::string& name) const {
  const Allocation& allocation = state_.allocation;
  const int64_t nodes = surroundings_.request.nodes.value_or(allocation.nodes.value);
  const int64_t tasks = std::max<int64_t>(allocation.tasks.value, 1);
  if (has_word("SLURM_GPUS_ON_NODE SLURM_GPUS_PER_NODE SKYPILOT_NUM_GPUS_PER_NODE", name)) return count_cards();
  if (nodes == 0) return std::nullopt;
  if (has_word("SLURM_NNODES SLURM_JOB_NUM_NODES SKYPILOT_NUM_NODES", name)) return nodes;
  if (has_word("SLURM_NTASKS SLURM_NPROCS", name)) return checked_product(nodes, tasks);
  if (name == "SLURM_NTASKS_PER_NODE") return tasks;
  if (name == "SLURM_GPUS") return checked_product(nodes, count_cards());
  // The first node stands for all.
  if (has_word("SLURM_NODEID SLURM_PROCID SLURM_LOCALID SKYPILOT_NODE_RANK", name)) return 0;
  return std::nullopt;
}

}  // namespace willfit
