// Puts NeMo 1's config together, for megatron_gpt_pretraining.py or for the launcher that starts it.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/nemo/hydra.h"
#include "frameworks/nemo/nemo.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

constexpr std::string_view stock_name = "megatron_gpt_config";
constexpr std::string_view stock_values =
    "trainer.devices=1 trainer.num_nodes=1 trainer.precision=16 trainer.max_steps=100000 "
    "trainer.val_check_interval=100 trainer.limit_val_batches=50 trainer.limit_test_batches=500 "
    "model.micro_batch_size=4 model.global_batch_size=8 model.encoder_seq_length=512 model.num_layers=12 "
    "model.max_position_embeddings=${.encoder_seq_length} model.hidden_size=768 model.ffn_hidden_size=3072 "
    "model.num_attention_heads=12 model.tokenizer.type=GPT2BPETokenizer model.data.splits_string='900,50,50' "
    "model.data.seq_length=${model.encoder_seq_length} model.data.num_workers=2 model.optim.name=fused_adam";

bool has_any(const Settings& settings, std::string_view keys) { return !settings.named(keys).where.empty(); }

void refuse_other_jobs(const std::string& script, const Settings& settings, const std::string& root) {
  const auto is_other = [](const std::string& word) {
    return has_word("bert t5 bart retro mamba griffin finetuning sft peft tuning eval generate", word);
  };
  if (std::ranges::any_of(split(script, "_."), is_other)) {
    throw NotModelled(text("of NeMo 1, only the pre-training of GPT models is modelled, and not {}", script),
                      "the command");
  }
  for (const char* key : {"model.peft", "model.data.train_ds", "model.encoder", "model.bert_binary_head", "model.fsdp",
                          "model.hybrid_override_pattern", "model.hyena", "model.mm_cfg"}) {
    const bool is_berts = std::string_view(key).ends_with("binary_head") && settings.has(root + key);  // also if off
    if (!is_berts && !settings.is_on(root + key)) continue;
    throw NotModelled(text("of NeMo 1, only the pre-training of GPT models is modelled, and not {}", key),
                      settings.named(root + key).where);
  }
}

// `python main.py training=llama/llama2_70b training.trainer.num_nodes=2`
void add_launchers_recipe(Reader& reader, const std::string& folder) {
  Settings& settings = reader.settings;
  const Named choice = settings.named("training");
  const std::string recipe = settings.spelling("training");
  settings.drop_value("training");
  const bool is_given = has_any(settings, "model.num_layers");
  for (const std::string block : {"run", "trainer", "exp_manager", "model"}) {
    move_setting(settings, block, "training." + block);
  }
  if (!is_given && !recipe.empty() && !add_config(reader, join_path(folder, "conf/training/" + recipe), "training.")) {
    throw BadInput(text("the launcher's recipe conf/training/{}.yaml is not here. Give it as a file", recipe),
                   choice.where);
  }
  add_config(reader, join_path(folder, "conf/config"), "");
  move_setting(settings, "env_vars", "env");
}

void add_scripts_config(Reader& reader, const std::string& folder) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("config_name cn");
  const std::string name = settings.word(setting.name).value_or(std::string(stock_name));
  const std::string path = settings.word(settings.named("config_path cp config_dir").name).value_or("conf");
  const auto is_config = [](const std::string& file) { return file.ends_with(".yaml") || file == "-"; };
  if (std::ranges::any_of(reader.request.files, is_config) && has_any(settings, "model.tokenizer model.optim") &&
      has_any(settings, "model.num_layers defaults")) {
    add_defaults_list(reader, "");
    return;
  }
  if (add_config(reader, join_path(join_path(folder, path), name), "") || add_config(reader, path + "/" + name, "")) {
    return;
  }
  if (!name.starts_with(stock_name)) {
    throw BadInput(text("the config {} is not in {}. Give it as a file", name, path), setting.where);
  }
  reader.assume(text("{}.yaml is not here, so what is not set was taken from the one that NeMo ships.", stock_name));
  add_defaults(settings, "", stock_values);
  // Its values for these changed between releases.
  for (const char* key : {"model.megatron_amp_O2", "model.mcore_gpt", "model.transformer_engine"}) {
    if (!settings.has(key)) reader.need(key, "TRUE_OR_FALSE");
  }
}

// Later releases have no NeMo 1, so they cannot be assumed.
void settle_versions(Reader& reader) {
  Stack& stack = reader.out.stack;
  if (stack["nemo-toolkit"].from != Stack::From::newest) return;
  const std::string image = reader.settings.spelling("container");
  const bool names_container = image.find("nemo:") != std::string::npos;
  Request request = reader.request;
  request.with.push_back(names_container ? image : "nemo-toolkit==2.4.1");
  const Stack before = std::exchange(stack, resolve_stack(request, reader.sources, nemo.name));
  for (Stack::Package& package : stack.packages) {
    if (package.from != Stack::From::option || before[package.name].from == Stack::From::option) continue;
    package.from = names_container ? Stack::From::script : Stack::From::newest;
  }
}

}  // namespace

bool is_nemo1(const Command& command, std::string_view script, const Settings& settings) {
  if (command.entry == "MegatronGPTModel" || script.starts_with("megatron_gpt_")) return true;
  const Settings::Setting* recipe = settings.peek("training");
  if (script == "main.py" && recipe && recipe->value.quoted().find('/') != std::string::npos) return true;
  return has_any(settings,
                 "model.mcore_gpt model.encoder_seq_length model.tensor_model_parallel_size "
                 "model.megatron_amp_O2 training.model.tensor_model_parallel_size");
}

void prepare_nemo1(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  apply_overrides(reader, command);
  const auto script = std::ranges::find_if(command.program, [](const auto& word) { return word.ends_with(".py"); });
  const std::string folder = script == command.program.end() ? "." : folder_of(*script);
  const std::string root = has_any(settings, "training") ? "training." : "";
  refuse_other_jobs(script_of(command), settings, root);
  (root.empty() ? add_scripts_config : add_launchers_recipe)(reader, folder);
  refuse_other_jobs("", settings, root);
  spread_short_names(reader);
  for (const Value::Entry& change : reader.request.set) {
    if (change.key.find('.') != std::string::npos || has_word("container model start_method trainer", change.key))
      continue;
    if (settings.peek(change.key)) move_setting(settings, change.key, root + "model." + change.key);
  }
  interpolate(settings, "training", [&](const std::string& name) { return reader.variable(name); });
  for (const Settings::Setting& setting : settings.unused()) {
    if (setting.value.quoted() == R"('???')") settings.remove(setting.name);  // OmegaConf's "still to be filled in"
  }
  settle_versions(reader);
  take_ranks_from(settings, root + "trainer.");
}

}  // namespace willfit
