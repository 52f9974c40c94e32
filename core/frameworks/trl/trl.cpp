// The `trl` command, and the scripts behind it.
#include "frameworks/trl/trl.h"

#include <algorithm>
#include <array>

#include "frameworks/frameworks.h"
#include "frameworks/trl/grpo.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using H = TrlHabits;
using Entropy = TokenMetrics::Entropy;

// From trainer/sft_config.py, sft_trainer.py, utils.py, model_config.py and scripts/sft.py of each minor release.
// clang-format off
constexpr auto rules = std::to_array<VersionRule<H>>({
    {"trl", {},      [](H& h) { h.trainer.dtype_key = "torch_dtype"; h.trainer.checkpointing_clears_use_cache = true; }},
    {"trl", {},      [](H& h) { h.trainer.reentrant = false; }},
    {"trl", {0, 9},  [](H& h) { h.trainer.reentrant = true; h.passes_reentrant_flag_on = false; }},
    {"trl", {0, 9},  [](H& h) { h.length = 1024; h.adapters = H::Adapters::as_made; }},
    {"trl", {0, 9},  [](H& h) { h.lone_name_is_a_pattern = true; }},
    {"trl", {0, 10}, [](H& h) { h.trainer.packs_as_dtype = true; }},
    {"trl", {0, 15}, [](H& h) { h.metrics.accuracy = true; h.enables_input_gradients = true; }},
    {"trl", {0, 16}, [](H& h) { h.length_key = "max_length"; }},
    {"trl", {0, 19}, [](H& h) { h.trainer.bf16 = true; h.packing = H::Packing::flattened; }},
    {"trl", {0, 22}, [](H& h) { h.trainer.checkpointing = true; h.turns_cache_off = true; }},
    {"trl", {0, 22}, [](H& h) { h.metrics.entropy = Entropy::by_row; }},
    {"trl", {0, 23}, [](H& h) { h.metrics.entropy = Entropy::by_128_tokens; h.trainer.dtype_key = "dtype"; }},
    {"trl", {0, 25}, [](H& h) { h.upcast = Upcast::norms; h.enables_them_over_quantized = true; }},
    {"trl", {0, 26}, [](H& h) { h.upcast = Upcast::none; h.returns_embeddings_to_bfloat16 = false; }},
    {"trl", {0, 26}, [](H& h) { h.adapters = H::Adapters::bfloat16; }},
    {"trl", {0, 26}, [](H& h) { h.trainer.packs_as_dtype = false; }},
    {"trl", {0, 27}, [](H& h) { h.trainer.dtype = h.trainer.quantized_dtype = "float32"; h.trainer.reentrant = false; }},
    {"trl", {1, 3},  [](H& h) { h.metrics.shifts_first = true; }},
    {"trl", {1, 5},  [](H& h) { h.straight_to_card = true; }},
    {"trl", {1, 6},  [](H& h) { h.metrics.copies_shifted = false; }},
    {"trl", {1, 7},  [](H& h) { h.loss = Loss::Kind::token_chunks; h.balances_experts = true; }},
    {"trl", {1, 8},  [](H& h) { h.kto_script_is_bare = false; }},
    {"trl", {1, 13}, [](H& h) { h.trainer.loss.chunks_widen_head = false; }},
    {"trl", {1, 15}, [](H& h) { h.loss = Loss::Kind::tiles; }},
    {"trl", {1, 15}, [](H& h) { h.trainer.lora.spares_magnitudes = true; }},
    {"trl", {1, 20}, [](H& h) { h.trainer.unpacks_checkpoints = true; }},
    {"trl", {1, 17}, [](H& h) { h.lone_name_is_a_pattern = false; }},
    {"trl", {1, 20}, [](H& h) { h.adapters = H::Adapters::bfloat16_under_autocast; }},
    {"trl", {1, 20}, [](H& h) { h.packing = H::Packing::in_rows; h.pads_for_cudnn = true; }},
});
// clang-format on

constexpr std::array model_spans{
    SettingSpan{"torch_dtype", "trl", {}, {0, 27}, "dtype"},
    SettingSpan{"dtype", "trl", {0, 23}, today, "torch_dtype"},
    SettingSpan{"model_init_kwargs", "trl", {1, 14}, today},  // the script overwrote it
    SettingSpan{"use_lora", "trl", today, today, "use_peft"},
    SettingSpan{"lora_rank", "trl", today, today, "lora_r"},
    SettingSpan{"bnb_4bit_use_double_quant", "trl", today, today, "use_bnb_nested_quant"},
    SettingSpan{"bnb_4bit_compute_dtype", "trl", today, today},
};

constexpr auto methods = std::to_array<std::pair<std::string_view, PreferenceMethod>>({
    {"dpo ipo", PreferenceMethod::dpo},
    {"kto", PreferenceMethod::kto},
    {"orpo cpo simpo", PreferenceMethod::orpo},
    {"reward rm", PreferenceMethod::reward},
});

bool is_sft(const Command& command) {
  if (!command.entry.empty()) return command.entry == "SFTTrainer";
  const auto& words = command.program;
  const bool is_cli = words.size() > 1 && words[words.size() - 2].ends_with("trl") && words.back() == "sft";
  return is_cli || has_word("sft.py trl.scripts.sft", script_of(command));
}

// `trl dpo`, or a script that has the method in its name. Else settings that only DPO and its relatives have.
std::optional<PreferenceMethod> method_of(const Command& command, const Settings& settings) {
  if (is_sft(command)) return std::nullopt;
  const std::string_view entry = command.entry;
  const std::string script = entry.empty() ? script_of(command) : std::string(entry.substr(0, entry.find("Trainer")));
  const auto& words = command.program;
  for (const std::string& word : split(lower(script.empty() && words.size() > 1 ? words[1] : script), "_-.")) {
    for (const auto& [names, method] : methods) {
      if (has_word(names, word)) return method;
    }
  }
  if (!entry.empty()) return std::nullopt;
  if (settings.has("desirable_weight") || settings.has("undesirable_weight")) return PreferenceMethod::kto;
  if (settings.has("cpo_alpha") || settings.has("simpo_gamma")) return PreferenceMethod::orpo;
  const bool has_dpo_setting = !settings.named("beta max_prompt_length precompute_ref_log_probs").where.empty();
  return has_dpo_setting ? std::optional(PreferenceMethod::dpo) : std::nullopt;
}

// ModelConfig hands PEFT a list of one as a string, which PEFT matches against the whole path as a regular expression.
void check_lone_target(Reader& reader, const TrlHabits& habits) {
  const Named& setting = reader.out.names.lora_targets;
  const auto& lora = reader.job.lora;
  if (!habits.lone_name_is_a_pattern || !lora || lora->is_saved || setting.where.empty() || lora->targets.size() != 1)
    return;
  const std::string& name = lora->targets.front();
  if (name == "lm_head" || name.find('.') != std::string::npos) return;
  reader.out.refused.push_back(
      {setting,
       text("This release of TRL takes a single target as a regular expression, and '{}' matches no module.", name),
       text("Write it twice: {0} {0}.", name)});
}

bool is_grpo(const Command& command, const Settings& settings) {
  if (!command.entry.empty()) return command.entry == "GRPOTrainer";
  const auto words = split(lower(join(command.program, " ")), " _-./");
  return std::ranges::count(words, "grpo") > 0 || settings.has("num_generations");
}

void read(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  if (reader.loading == ModelLoading::by_flags) reader.drop_unknown(model_spans);
  if (is_trl_ppo(command, settings)) {
    read_trl_ppo(reader);
    return;
  }
  reader.read_model("model_name_or_path");
  TrlHabits habits = trl_habits(reader.out.stack, reader.job.architecture.type);
  follow_script(reader, habits);
  const std::string script = script_of(command);
  if (is_grpo(command, settings)) {
    const bool is_own =
        command.entry.empty() && !command.program.empty() && (script.empty() || script == "trl.scripts.grpo");
    if (command.entry.empty() && !is_own && !script.empty()) {
      reader.assume(
          text("{} loads its model as its flags say, and runs TRL's GRPOTrainer. Its code was not read.", script));
    }
    read_trl_grpo(reader, habits, is_own);
    if (!command.entry.empty()) read_script_steps(reader, false);
    return;
  }
  const auto method = method_of(command, settings);
  if (command.program.empty() && reader.request.framework.empty()) {
    reader.assume(text("The file is a config for trl {}. For another trainer or a script, add its command after --.",
                       method ? "dpo" : "sft"));
  } else if (method && command.entry.empty() &&
             !has_word("dpo.py kto.py orpo.py cpo.py reward.py reward_modeling.py", script) &&
             script.ends_with(".py")) {
    reader.assume(text("{} does what TRL's own script for that method does. Its code was not read.", script));
  }
  const bool is_own_script = command.entry.empty() && !command.program.empty() &&
                             (script.empty() || has_word("kto.py trl.scripts.kto", script));
  if (method) {
    if (*method == PreferenceMethod::kto && is_own_script && habits.kto_script_is_bare) {
      follow_bare_script(reader, habits, "KTO", "1.8");
      settings.add("force_use_ref_model", true, "");  // also with adapters
    }
    read_trl_preference(reader, habits, *method);
  } else {
    read_trl_sft(reader, habits);
  }
  if (settings.flag("activation_offloading").value_or(false)) reader.job.offloads = Job::Offloads::saved_tensors;
  check_lone_target(reader, habits);
  if (!command.entry.empty()) read_script_steps(reader, false);
}

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  if (command.loader.starts_with("Fast")) return false;
  if (command.program.empty()) return settings.has("model_name_or_path");
  const bool may_be_trl = !command.entry.empty() || !script.empty() || file_name(command.program.front()) == "trl";
  return is_sft(command) || (may_be_trl && (is_grpo(command, settings) || method_of(command, settings)));
}

}  // namespace

std::optional<PreferenceMethod> preference_method(const Command& command, const Settings& settings) {
  return method_of(command, settings);
}

void follow_bare_script(Reader& reader, TrlHabits& habits, std::string_view method, std::string_view mended_in) {
  Settings& settings = reader.settings;
  for (const char* key : {"dtype", "torch_dtype", "attn_implementation", "load_in_4bit", "load_in_8bit"}) {
    if (!settings.is_on(key)) continue;
    reader.ignore(settings.named(key), text("This release's {} script does not pass {} on.", method, key),
                  text("Use TRL {} or later, or load the model in a script of your own.", mended_in));
    settings.remove(key);
  }
  habits.trainer.dtype = trainer_habits(reader.out.stack, reader.job.architecture.type).dtype;
  habits.straight_to_card = false;
}

TrlHabits trl_habits(const Stack& stack, std::string_view model_type) {
  TrlHabits habits{.trainer = trainer_habits(stack, model_type)};
  apply_rules<H>(rules, stack, model_type, habits);
  return habits;
}

const Framework trl{.name = "trl",
                    .commands = "trl",
                    .harmless =
                        "beta center_rewards_coefficient cpo_alpha desirable_weight f_* label_smoothing ld_alpha "
                        "loss_weights max_prompt_length simpo_gamma undesirable_weight",
                    .recognises = recognises,
                    .read = read};

}  // namespace willfit
