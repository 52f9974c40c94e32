// How a job of torchtitan is started, and where its config comes from: run_train.sh, and tyro's flags.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/torchtitan/torchtitan.h"

namespace willfit {
namespace {

constexpr std::string_view launch_scripts = "run_train.sh run_llama_train.sh";

constexpr std::string_view harmless_in_titan =
    "activation_checkpoint.debug activation_checkpoint.determinism_check activation_checkpoint.early_stop "
    "activation_checkpoint.preserve_rng_state checkpoint.* comm.* debug.* experimental.pipeline_parallel_* float8.* "
    "job.* "
    "lr_scheduler.* metrics.* model.hf_assets_path model.print_after_conversion model.tokenizer_path optimizer.beta* "
    "optimizer.eps optimizer.lr optimizer.weight_decay parallelism.context_parallel_load_balancer "
    "parallelism.pipeline_parallel_* profiling.* quantize.* training.dataset* training.deterministic training.gc_* "
    "training.max_norm training.seed training.steps training.warmup_steps validation.* "
    "activation_checkpoint.force_recompute_mm_shapes_by_fqns activation_remat.determinism_check checkpointer* "
    "comm_backend "
    "compile.enable_async_tensor_parallel dataloader.* dump_folder garbage_collector.* hf_assets_path "
    "loss.global_vocab_size "
    "loss.loss_fn.global_vocab_size model.attn_backend model.converters.* model.max_context_length "
    "optim.lr_scheduler.* optim.max_norm "
    "optim.optimizer.optimizers.* optimizer.param_groups.* output_dir parallelism.spmd_backend profiler.* resume_step "
    "seq_len tokenizer.* validator*";

bool runs_launch_script(const Command& command) {
  return !command.program.empty() && has_word(launch_scripts, file_name(command.program.front()));
}

bool is_titan_job(const Command& command, std::string_view script, const Settings& settings) {
  return script.starts_with("torchtitan.") || runs_launch_script(command) || settings.has("job.config_file") ||
         settings.has("model.flavor") || names_titan_function(command);
}

void add_toml(Reader& reader) {
  Settings& settings = reader.settings;
  if (!settle_titan_release(reader, {0, 0}, {0, 3})) {
    throw BadInput(text("torchtitan {} takes its config from a Python function. Name it with --module and --config, or "
                        "for a TOML file add --with torchtitan==0.2.2",
                        reader.version("torchtitan").str()),
                   "the command");
  }
  const Named config = settings.named("job.config_file env.CONFIG_FILE");
  const std::string path = settings.word(config.name).value_or("");
  const auto is_toml = [](const std::string& file) { return lower(file).ends_with(".toml"); };
  if (path.empty() || std::ranges::any_of(reader.request.files, is_toml)) return;
  const auto document = reader.files.document(path);
  if (!document)
    throw BadInput(text("{} is not here. Give it as a file, or run willfit where it lies", path), config.where);
  add_beneath_all(reader, *document);
}

// tyro chooses among classes by a word such as activation-checkpoint:full, which passes for a value of the flag before.
void read_subcommands(Settings& settings, const Command& command) {
  const auto take = [&](const Value& value, const std::string& where) {
    const auto* word = value.get<std::string>();
    const auto parts = split(word ? *word : "", ":");
    if (parts.size() != 2 || !has_word("activation-checkpoint activation_checkpoint", parts[0])) return false;
    const Settings::Setting* given = settings.peek("activation_checkpoint");
    if (!given || given->where != "--set") settings.add("activation_checkpoint", parts[1], where);
    return true;
  };
  for (const std::string& word : command.program) take(word, provenance_of(command, word).where);
  for (const Value::Entry& flag : command.flags) {
    const auto* list = flag.value.get<Value::List>();
    Value::List values = list ? *list : Value::List{flag.value};
    const std::string where = provenance_of(command, flag.key).where;
    if (!take(values.back(), where) || settings.named(flag.key).where == "--set") continue;
    settings.add(flag.key, values.size() > 1 ? values.front() : Value(true), where);
  }
}

// tyro turns a switch off with --section.no-name.
void read_negated_switches(Settings& settings) {
  for (const Settings::Setting& setting : std::vector(settings.all())) {
    const size_t at = setting.name.find(".no_");
    if (at == std::string::npos) continue;
    const std::string key = std::string(setting.name).erase(at + 1, 3);
    settings.remove(setting.name);
    if (settings.named(key).where != "--set") settings.add(key, false, setting.where);
  }
}

void prepare_titan(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  read_subcommands(settings, command);
  read_negated_switches(settings);
  if (runs_launch_script(command)) {
    reader.assume(
        text("{} is not here, so it was taken to be the one that torchtitan ships.", command.program.front()));
    settings.set_default("env.NGPU", 8);
    settings.set_default("env.PYTORCH_ALLOC_CONF", "expandable_segments:True");
    settings.translate("launcher.nproc_per_node", "env.NGPU");
  }
  const bool is_new = !reader.out.stack["torchtitan"].assumed() && reader.version("torchtitan") >= Version{0, 3};
  const bool takes_default = is_new && runs_launch_script(command) && !settings.has("env.CONFIG_FILE");
  if (names_titan_function(command) || takes_default) {
    add_titan_function(reader);
  } else {
    add_toml(reader);
  }
}

}  // namespace

bool names_titan_function(const Command& command) {
  const auto has = [](const Value::Map& words, const char* key) {
    return std::ranges::count(words, key, &Value::Entry::key) > 0;
  };
  if (runs_launch_script(command) && (has(command.variables, "MODULE") || has(command.variables, "CONFIG")))
    return true;
  const auto is_titans = [](const std::string& word) { return word.find("torchtitan") != std::string::npos; };
  return has(command.flags, "module") &&
         (runs_launch_script(command) || std::ranges::any_of(command.program, is_titans));
}

bool settle_titan_release(Reader& reader, Version since, Version until) {
  Stack::Package& package = *std::ranges::find(reader.out.stack.packages, "torchtitan", &Stack::Package::name);
  if (package.version >= since && package.version < until) return true;
  if (package.assumed()) package.version = since < Version{0, 3} ? Version{0, 2, 2} : since;
  return package.assumed();
}

const Framework torchtitan{.name = "torchtitan",
                           .commands = launch_scripts,
                           .harmless = harmless_in_titan,
                           .recognises = is_titan_job,
                           .read = read_titan,
                           .prepare = prepare_titan};

}  // namespace willfit
