#include "frameworks/nemo/nemo.h"

#include <algorithm>

#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/hydra.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

constexpr int64_t most_nodes = 1 << 20;

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  return is_nemo2(command) || is_nemo1(command, script, settings);
}

void prepare(Reader& reader, const Command& command) {
  is_nemo2(command) ? prepare_nemo2(reader, command) : prepare_nemo1(reader, command);
}

void read(Reader& reader, const Command& command) { is_nemo2(command) ? read_nemo2(reader) : read_nemo1(reader); }

}  // namespace

const Framework nemo{
    .name = "nemo", .commands = "python python3 nemo", .recognises = recognises, .read = read, .prepare = prepare};

void add_defaults(Settings& settings, const std::string& prefix, std::string_view defaults) {
  for (const std::string& pair : split(defaults, " ")) {
    const size_t equals = pair.find('=');
    const std::string key = prefix + pair.substr(0, equals);
    if (settings.peek(key)) continue;
    // A default must not stand in for part of an object that cannot be known.
    const auto hides = [&](const Settings::Setting& above) {
      return !above.known && key.starts_with(above.name + ".");
    };
    if (std::ranges::any_of(settings.all(), hides)) continue;
    settings.add_written(key, parse_override(pair.substr(equals + 1)), {.origin = Provenance::Origin::library_default});
    settings.skip(key);
  }
}

void derive(Settings& settings, const std::string& field, const Value& value, const std::string& from) {
  settings.add(field, value, settings.named(from).where);
  settings.skip(field);
}

void read_below(Settings& settings, const std::string& prefix, std::string_view fields) {
  std::vector<std::string> names = split(fields, " ");
  for (const Settings::Setting& setting : settings.all()) {
    if (!setting.name.starts_with(prefix)) continue;
    const std::string name = setting.name.substr(prefix.size());
    if (name.find('.') == std::string::npos) names.push_back(name);
  }
  for (const std::string& name : names) {
    if (!settings.peek(name)) settings.translate(name, prefix + name);
  }
}

void skip_below(Settings& settings, const std::string& prefix, std::string_view names) {
  const std::vector<std::string> patterns = split(names, " ");
  for (const Settings::Setting& setting : settings.unused()) {
    const auto matches = [&](const std::string& name) {
      return name.ends_with('*') ? setting.name.starts_with(prefix + name.substr(0, name.size() - 1))
                                 : setting.name == prefix + name;
    };
    if (std::ranges::any_of(patterns, matches)) settings.skip(setting.name);
  }
}

void spread_short_names(Reader& reader) {
  Settings& settings = reader.settings;
  for (const Value::Entry& change : reader.request.set) {
    const std::vector<Settings::Setting> all = settings.all();
    for (const Settings::Setting& setting : all) {
      if (change.value.is_null() && setting.name == change.key)
        settings.add(change.key, {}, "--set");  // over a default
      if (!setting.name.ends_with("." + change.key) || setting.name.starts_with("launcher.")) continue;
      settings.add(setting.name, change.value, "--set");
      settings.remove(change.key);
    }
  }
}

void spell_expert_layers(Settings& settings, const std::string& key) {
  if (!settings.has(key)) return;
  const auto* list = settings.peek(key)->value.get<Value::List>();
  std::vector<std::string> marks;
  for (const Value& mark : list ? *list : Value::List()) marks.push_back(mark.quoted());
  settings.rewrite(key, list ? "[" + join(marks, ",") + "]" : settings.spelling(key));
}

void take_ranks_from(Settings& settings, const std::string& trainer) {
  const std::string devices = trainer + "devices";
  if (const Settings::Setting* given = settings.peek(devices); given && given->known) {
    const auto* list = given->value.get<Value::List>();
    const std::string spelt = settings.spelling(devices);
    if (list || spelt == "-1") settings.rewrite(devices, list ? Value(std::ssize(*list)) : Value("auto"));
  }
  const auto is_unset = [&](std::string_view keys) { return settings.named(keys).where.empty(); };
  if (is_unset("launcher.nproc_per_node launcher.nproc env.PET_NPROC_PER_NODE"))
    settings.translate("launcher.nproc_per_node", devices);
  if (is_unset("launcher.nnodes cluster.nodes")) settings.translate("launcher.nnodes", trainer + "num_nodes");
}

void check_nodes(Reader& reader, const std::string& trainer) {
  Settings& settings = reader.settings;
  const Named setting = settings.named(trainer + "num_nodes");
  const Settings::Setting* given = settings.peek(setting.name);
  const Parallelism& parallelism = reader.job.parallelism;
  const int64_t nodes = parallelism.ranks / parallelism.ranks_on_node;
  const int64_t written = given && given->known ? settings.count(setting.name, 1, most_nodes).value_or(1) : nodes;
  if (written <= nodes || !reader.job.megatron) return;
  const int64_t data = reader.job.megatron->degrees.data;
  reader.report(
      {.code = "recipe-for-more-nodes",
       .severity = Severity::warning,
       .settings = {setting},
       .message = text("The recipe is written for {} nodes, and was checked on {}. That leaves {} data-parallel "
                       "{} in place of {}, and only those share out the optimizer's state.",
                       written, nodes, data, data == 1 ? "rank" : "ranks", data * written / nodes),
       .fix = text("Set {} to {}. If it does not fit, add nodes, or recompute activations.", setting.name, nodes)});
}

}  // namespace willfit
