// Completes the tree of NeMo 2's objects, under the dotted names of NeMo-Run's command line. `_target_` names the class
// or the factory of each.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/nemo/stock.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

// The keywords of the recipes' factories, and where they end up.
constexpr std::string_view keywords =
    "num_nodes=trainer.num_nodes num_gpus_per_node=trainer.devices max_steps=trainer.max_steps "
    "limit_val_batches=trainer.limit_val_batches limit_test_batches=trainer.limit_test_batches "
    "val_check_interval=trainer.val_check_interval precision=trainer.plugins.precision seq_length=data.seq_length "
    "micro_batch_size=data.micro_batch_size global_batch_size=data.global_batch_size "
    "tensor_parallelism=trainer.strategy.tensor_model_parallel_size "
    "pipeline_parallelism=trainer.strategy.pipeline_model_parallel_size "
    "virtual_pipeline_parallelism=trainer.strategy.virtual_pipeline_model_parallel_size "
    "context_parallelism=trainer.strategy.context_parallel_size "
    "expert_parallelism=trainer.strategy.expert_model_parallel_size "
    "sequence_parallelism=trainer.strategy.sequence_parallel";

constexpr std::string_view loader_defaults =
    "seq_length=2048 micro_batch_size=4 global_batch_size=8 num_workers=8 pin_memory=true persistent_workers=false";

std::string target_of(Settings& settings, const std::string& prefix) { return settings.spelling(prefix + "_target_"); }

// `nemo llm pretrain --factory "llama3_8b(num_nodes=2)"`
void read_factory(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("factory f");
  const std::string written = settings.spelling(setting.name);
  if (command.program.size() < 3 || command.program[2] != "pretrain" || written.empty()) {
    throw NotModelled("of NeMo's command line, only `nemo llm pretrain --factory RECIPE` is modelled", "the command");
  }
  const size_t bracket = std::min(written.find('('), written.size());
  settings.add("_target_", written.substr(0, bracket) + ".pretrain_recipe", setting.where);
  for (const std::string& pair : split(written.substr(bracket), "(),")) {
    const size_t equals = pair.find('=');
    const std::string key(trim(pair.substr(0, equals)));
    if (!settings.peek(key)) settings.add(key, parse_override(pair.substr(equals + 1)), setting.where);
  }
}

// The part of a recipe below `prefix`, but for the objects that the script puts in its place.
void add_recipe(Reader& reader, const std::string& prefix) {
  Settings& settings = reader.settings;
  const std::string target = target_of(settings, prefix);
  if (target.find('.') == std::string::npos) return;
  const std::string name = target.substr(0, target.find('.'));
  const auto fields = nemo_recipe(name);
  if (!fields) {
    throw NotModelled(text("the recipe {} is not modelled.{}", name, did_you_mean(name, nemo_recipe_names())),
                      settings.named(prefix + "_target_").where);
  }
  std::vector<std::string> replaced;
  for (const Settings::Setting& setting : settings.all()) {
    if (!setting.name.ends_with("._target_") || setting.name == prefix + "_target_") continue;
    replaced.push_back(setting.name.substr(0, setting.name.rfind('.') + 1));
  }
  for (const std::string& pair : split(*fields, " ")) {
    const auto holds = [&](const std::string& part) { return pair.starts_with(part); };
    if (holds(prefix) && std::ranges::none_of(replaced, holds)) add_defaults(settings, "", pair);
  }
  if (reader.version("nemo-toolkit") < Version{2, 7}) {
    reader.assume(text("The recipe {} has the values that it has in NeMo 2.7.", name));
  }
}

void add_model_config(Settings& settings) {
  const std::string name = target_of(settings, "model.config.");
  const auto fields = nemo_config(name);
  if (!fields && settings.wanted().empty()) {
    throw NotModelled(name.empty() ? "the script shows no config of a Megatron-Core model"
                                   : text("{} is not modelled.{}", name, did_you_mean(name, nemo_config_names())),
                      settings.named("model.config._target_ model _target_").where);
  }
  add_defaults(settings, "model.config.", fields.value_or(""));
}

void add_precision(Settings& settings) {
  const std::string prefix = "trainer.plugins.";
  const std::string plugin = target_of(settings, prefix);
  if (plugin.empty()) return;
  if (plugin.find("fp8") != std::string::npos) add_defaults(settings, prefix, "fp8=hybrid fp8_param_gather=true");
  const bool is_half = plugin.starts_with("fp16") ||
                       (plugin != "MegatronMixedPrecision" && settings.spelling(prefix + "precision") == "16-mixed");
  add_defaults(
      settings, prefix,
      is_half ? "precision=16-mixed grad_reduce_in_fp32=false" : "precision=bf16-mixed grad_reduce_in_fp32=true");
}

void add_optimizer(Reader& reader) {
  Settings& settings = reader.settings;
  if (settings.named("optim._target_").where.empty()) move_setting(settings, "model.optim", "optim");
  const std::string name = target_of(settings, "optim.");
  if (!name.empty() && name != "MegatronOptimizerModule" && !name.starts_with("distributed_fused_adam")) {
    throw NotModelled(text("the optimizer {} is not modelled", name), settings.named("optim._target_").where);
  }
  // The model's own, and the recipes', are distributed. OptimizerConfig by itself is not.
  if (target_of(settings, "optim.config.").empty())
    add_defaults(settings, "optim.config.", "use_distributed_optimizer=true");
}

}  // namespace

bool is_nemo2(const Command& command) {
  return command.entry.starts_with("llm.") ||
         (command.program.size() > 1 && file_name(command.program[0]) == "nemo" && command.program[1] == "llm");
}

void prepare_nemo2(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  apply_overrides(reader, command);
  if (command.entry.empty()) read_factory(reader, command);
  for (const std::string part : {"model", "trainer", "data", "optim"}) {
    if (settings.has(part))
      throw NotModelled(text("{} is replaced as a whole, which is not read. Set its fields", part),
                        settings.named(part).where);
  }
  for (const std::string& pair : split(keywords, " ")) {
    const std::string keyword = pair.substr(0, pair.find('='));
    const std::string key = pair.substr(pair.find('=') + 1);
    if (key != "trainer." + keyword) move_setting(settings, "trainer." + keyword, key);
    move_setting(settings, keyword, key);
  }
  for (const char* prefix : {"", "model.", "trainer."}) add_recipe(reader, prefix);
  add_model_config(settings);
  add_precision(settings);
  add_optimizer(reader);
  add_defaults(settings, "data.", loader_defaults);
  spread_short_names(reader);
  interpolate(settings, {}, [](const std::string& /*name*/) { return std::nullopt; });
  take_ranks_from(settings, "trainer.");
}

}  // namespace willfit
