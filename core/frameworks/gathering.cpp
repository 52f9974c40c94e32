#include "frameworks/gathering.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "clusters/docker.h"
#include "clusters/workload.h"
#include "frameworks/frameworks.h"
#include "frameworks/lm_eval.h"
#include "frameworks/ranks.h"
#include "frameworks/torchtitan/torchtitan.h"
#include "frameworks/trl/trl.h"

namespace willfit {
namespace {

bool is_config_path(const std::string& word) {
  return word.find('=') == std::string::npos &&
         (word.ends_with(".json") || word.ends_with(".yaml") || word.ends_with(".yml"));
}

// A DeepSpeed or Accelerate config is known by its keys. It stands in for the one that the job names.
std::string_view prefix_of(const Document& document) {
  if (document.content.find("zero_optimization")) return "deepspeed";
  return document.content.find("distributed_type") ? "accelerate" : "";
}

void add_side_file(Settings& settings, const Document& document) {
  const std::string prefix(prefix_of(document));
  settings.add_beneath(prefix, document);
  const std::string key = prefix == "deepspeed" ? prefix : "accelerate.config_file";
  if (settings.has(key)) settings.drop_value(key);
}

// Gives back the side files, which go beneath all else.
std::vector<Document> add_files(Settings& settings, Surroundings& surroundings) {
  std::vector<Document> side_files;
  for (const std::string& path : surroundings.request.files) {
    if (language_of(path)) continue;
    const auto document = surroundings.sources.document(path);
    if (!document) throw BadInput("there is no such file", path);
    if (is_workload(document->content)) continue;
    if (prefix_of(*document).empty()) {
      settings.add(*document);
    } else {
      side_files.push_back(*document);
    }
  }
  return side_files;
}

bool gives_config(Surroundings& surroundings) {
  return std::ranges::any_of(surroundings.request.files, [&](const std::string& path) {
    const auto document = language_of(path) ? std::nullopt : surroundings.sources.document(path);
    return document && !is_workload(document->content);
  });
}

void add_launch(Settings& settings, const Command& command, Surroundings& surroundings) {
  std::vector<std::string> configs;
  std::ranges::copy_if(command.program, std::back_inserter(configs), is_config_path);
  for (const Value::Entry& flag : command.flags) {
    if (flag.key != "config" || names_titan_function(command)) continue;
    const auto* words = flag.value.get<Value::List>();  // overrides that follow it were taken for its values
    const Value& first = words && !words->empty() ? words->front() : flag.value;
    if (const auto* path = first.get<std::string>()) configs.push_back(*path);
  }
  for (const std::string& path : configs) {
    if (const auto document = surroundings.files.document(path)) {
      settings.add(*document);
    } else if (!gives_config(surroundings)) {
      surroundings.assume(text("{} is not here, so it was taken to set nothing.", path));
    }
  }

  add_command(settings, command, surroundings.sources);
  for (const std::string& word : command.program) {  // LLaMA-Factory's overrides
    const size_t equals = word.find('=');
    if (equals == std::string::npos) continue;
    const std::string key = word.substr(0, equals);
    settings.add_written(key, word.substr(equals + 1), provenance_of(command, key));
  }
}

void apply_changes(Settings& settings, const Request& request) {
  for (const Value::Entry& change : request.set) {
    // Unsloth's scripts pass this keyword to two calls.
    const std::string twin = "from_pretrained." + change.key;
    for (const std::string& key : settings.peek(twin) ? std::vector{change.key, twin} : std::vector{change.key}) {
      if (change.value.is_null()) {
        settings.forbid(key);
      } else {
        settings.add(key, change.value, "--set");
      }
    }
    if (settings.peek(twin)) settings.skip(change.key);
  }
}

// For `read_ranks`. Where each task is a plain Python process, the scheduler is the launcher.
void add_ranks(Gathered& job, const Allocation& allocation) {
  const auto add = [&](const std::string& key, int64_t count, const std::string& where) {
    job.settings.add(key, count, where);
    job.settings.skip(key);
  };
  if (allocation.nodes) add("cluster.nodes", allocation.nodes.value, allocation.nodes.where);
  if (!allocation.starts_tasks) return;
  const int64_t tasks = std::max<int64_t>(allocation.tasks.value, 1);
  if (tasks == 1 && (allocation.nodes.value < 2 || allocation.gpus.value != 1)) return;
  add("cluster.tasks_per_node", tasks, allocation.tasks.where);
  if (job.command.launcher.empty() && !script_of(job.command).empty()) job.command.launcher = "cluster";
}

Seat seat_of(const Gathered& job, const Surroundings& surroundings) {
  Settings settings = job.settings;
  Reading reading;
  Reader reader(surroundings.request, surroundings.sources, surroundings.files, settings, reading);
  read_ranks(reader, job.command, resolve_hardware(surroundings.request, surroundings.sources, surroundings.allocation),
             false);
  return {reading.cards, reading.job.parallelism.ranks};
}

// A notebook may only start its job, with `!python train.py`.
constexpr int most_launches = 3;

}  // namespace

Gathered gather_job(Surroundings& surroundings) {
  Launched launched = find_launch(surroundings);
  for (int launches = 1;; ++launches) {
    Gathered job{.command = launched.command};
    const std::vector<Document> side_files = add_files(job.settings, surroundings);
    add_launch(job.settings, job.command, surroundings);
    if (is_lm_eval(job.command)) unpack_lm_eval(job.command, job.settings, surroundings);
    apply_changes(job.settings, surroundings.request);
    if (launched.script && !is_trl_ppo(job.command, job.settings) &&  // whose flags say all
        !names_titan_function(job.command)) {
      add_ranks(job, surroundings.allocation);
      launched.command = job.command;
      const ScriptOutcome outcome =
          read_script(launched, job.settings, surroundings, [&] { return seat_of(job, surroundings); });
      if (const Launch* next = launches < most_launches ? choose_launch(outcome.launches, surroundings) : nullptr) {
        launched = follow_launch(*next, surroundings);
        continue;
      }
      job.command = launched.command;
      job.loading = outcome.loading;
      job.calls = outcome.calls;
      apply_changes(job.settings, surroundings.request);
      for (const std::string& option : outcome.options) {
        const Settings::Setting* given = job.settings.peek(option);
        if (given && given->where == "--set") job.settings.skip(option);
      }
    }
    add_ranks(job, surroundings.allocation);  // again, since a script may name its own executor
    if (const auto& image = surroundings.allocation.image; !requirement_of(image.value).empty()) {
      surroundings.installs.insert(surroundings.installs.begin(), {requirement_of(image.value), image.where});
    }
    for (const Document& document : side_files) add_side_file(job.settings, document);
    return job;
  }
}

Value describe_gathered(const Request& request, Sources& sources) {
  constexpr std::array origins{"literal", "variable", "expression", "default"};
  JobFiles files(sources);
  Surroundings surroundings(request, sources, files);
  const Gathered job = gather_job(surroundings);
  Value::Map settings;
  for (const Settings::Setting& setting : job.settings.all()) {
    settings.push_back({setting.name, Value::Map{{"value", setting.value},
                                                 {"known", setting.known},
                                                 {"where", setting.where},
                                                 {"span", Value::List{setting.span.begin, setting.span.end}},
                                                 {"origin", origins[static_cast<size_t>(setting.origin)]}}});
  }
  Value::List installs;
  for (const Requirement& install : surroundings.installs) installs.emplace_back(install.line);
  return Value::Map{{"entry", job.command.entry},
                    {"loader", job.command.loader},
                    {"program", Value::List(job.command.program.begin(), job.command.program.end())},
                    {"settings", settings},
                    {"installs", installs},
                    {"assumptions", Value::List(surroundings.assumptions.begin(), surroundings.assumptions.end())}};
}

}  // namespace willfit
