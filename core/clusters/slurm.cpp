#include "clusters/slurm.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "clusters/sizes.h"

namespace willfit {
namespace {

constexpr int64_t usual_gpus_on_a_node = 8;

constexpr std::string_view slurm_switches =
    "-E -H -I -K -O -Q -W -X -Z -k -l -s -u -v --container-mount-home --container-remap-root --container-writable "
    "--contiguous --exact --exclusive --hold --kill-on-bad-exit --label --mem-bind --no-container-entrypoint "
    "--no-container-mount-home --no-container-remap-root --no-kill --no-requeue --overcommit --overlap "
    "--oversubscribe --parsable --preserve-env --pty --quiet --requeue --unbuffered --verbose --wait --whole";

bool slurm_takes_value(std::string_view name) { return !has_word(slurm_switches, name); }

using Count = Allocation::Stated<int64_t>;

Count count_of(const ToolOptions& options, std::string_view names) {
  const Word* word = options.last(names);
  if (!word) return {};
  const std::string least = word->text.substr(0, word->text.find('-', 1));  // of a range such as 2-4
  return {parse_count(least, word->provenance.where), word->provenance.where};
}

// "4", "a100:4" or "a100".
Count typed_count(const std::string& written, const std::string& where, Allocation& allocation) {
  std::vector<std::string> parts = split(written.substr(0, written.find(',')), ":");
  const bool ends_in_count = parts.size() > 1 || (!parts.empty() && parse_number(parts.back()));
  const int64_t count = ends_in_count ? parse_count(parts.back(), where) : 1;
  const bool has_type = parts.size() > (ends_in_count ? 1 : 0);
  // A constraint may give the size that a type such as "a100" leaves open.
  if (has_type && (card_named(parts.front()) || !allocation.card)) allocation.card = {parts.front(), where};
  return {count, where};
}

Count gpus_of(const ToolOptions& options, std::string_view names, Allocation& allocation) {
  const Word* word = options.last(names);
  return word ? typed_count(word->text, word->provenance.where, allocation) : Count();
}

// Of "gpu:a100:4,tmp:100G".
Count generic_gpus(const ToolOptions& options, Allocation& allocation) {
  const Word* word = options.last("--gres");
  if (!word) return {};
  for (const std::string& resource : split(word->text, ",")) {
    if (resource.substr(0, resource.find(':')) != "gpu") continue;
    return typed_count(resource.substr(3), word->provenance.where, allocation);
  }
  return {};
}

Count shared_out(const Count& total, const Count& nodes) {
  return {ceil_div(total.value, std::max<int64_t>(nodes.value, 1)), total.where};
}

void apply_counts(const ToolOptions& options, Allocation& allocation) {
  const Count tasks = count_of(options, "-n --ntasks");
  const Count all_gpus = gpus_of(options, "-G --gpus", allocation);
  Count gpus = generic_gpus(options, allocation);
  if (!gpus) gpus = gpus_of(options, "--gpus-per-node", allocation);
  const Count tasks_on_node = count_of(options, "--ntasks-per-node --tasks-per-node");

  Count& nodes = allocation.nodes;
  if (const Count stated = count_of(options, "-N --nodes")) nodes = stated;
  if (!nodes && tasks_on_node) nodes = shared_out(tasks, tasks_on_node);
  if (!nodes) nodes = shared_out(all_gpus, gpus ? gpus : Count{usual_gpus_on_a_node});
  if (!nodes) nodes = {1};
  if (tasks) nodes.value = std::min(nodes.value, tasks.value);
  if (tasks_on_node || tasks) allocation.tasks = tasks_on_node ? tasks_on_node : shared_out(tasks, nodes);

  if (!gpus) gpus = shared_out(all_gpus, nodes);
  if (!gpus) {
    gpus = gpus_of(options, "--gpus-per-task", allocation);
    gpus.value *= std::max<int64_t>(allocation.tasks.value, 1);
  }
  if (gpus) allocation.gpus = std::move(gpus);
}

void apply_memory(const ToolOptions& options, Allocation& allocation) {
  int64_t cpus = count_of(options, "-c --cpus-per-task").value * std::max<int64_t>(allocation.tasks.value, 1);
  if (cpus == 0) cpus = checked_product(count_of(options, "--cpus-per-gpu").value, allocation.gpus.value);
  // With no count of CPUs, the cluster's own defaults decide.
  for (const auto& [name, times] : {std::pair<const char*, int64_t>{"--mem-per-cpu", cpus},
                                    {"--mem-per-gpu", allocation.gpus.value},
                                    {"--mem", 1}}) {
    const Word* word = options.last(name);
    if (!word) continue;
    const std::string& where = word->provenance.where;
    allocation.ram = {checked_product(parse_size(word->text, MiB, where), times), where};  // 0 is all of the node's
  }
}

}  // namespace

ToolOptions slurm_options(std::span<const Word> words) { return {words, slurm_takes_value}; }

ToolOptions directive_options(std::string_view line, const std::string& where) {
  std::vector<Word> words;
  for (std::string word : split(line.substr(0, line.find('#', 1)), " \t")) {
    std::erase_if(word, [](char letter) { return letter == '"' || letter == '\''; });
    // A template's blank, such as {{nodes}} or <count>, says nothing. Nor does sbatch expand a variable.
    const bool is_known = word.find_first_of("${<") == std::string::npos;
    if (word.starts_with("–") || word.starts_with("—")) {
      throw BadInput(text("'{}' starts with a typographic dash. Write two hyphens", word), where);
    }
    if (word != "#SBATCH") words.push_back({word, {.where = where, .known = is_known}});
  }
  return slurm_options(words);
}

void apply_slurm(const ToolOptions& options, Allocation& allocation) {
  // Clusters often name a partition or a feature after its card.
  for (const char* names : {"-p --partition", "-C --constraint"}) {
    const Word* word = options.last(names);
    if (word && card_named(word->text)) allocation.card = {word->text, word->provenance.where};
  }
  apply_counts(options, allocation);
  apply_memory(options, allocation);
  if (const Word* image = options.last("--container-image")) allocation.image = {image->text, image->provenance.where};
}

}  // namespace willfit
