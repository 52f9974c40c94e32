#include <algorithm>

#include "base/text.h"
#include "frameworks/axolotl/axolotl.h"

namespace willfit {
namespace {

bool has_plugin(const std::vector<std::string>& plugins, std::string_view name) {
  return std::ranges::any_of(plugins, [&](const std::string& plugin) { return plugin.ends_with(name); });
}

void read_liger(Reader& reader, bool has_plugin) {
  Settings& settings = reader.settings;
  const auto kernel = [&](std::string_view names) { return settings.flag(settings.named(names).name).value_or(false); };
  const LigerKernels kernels{.norm = kernel("liger_rms_norm"),
                             .gate = kernel("liger_glu_activation liger_swiglu"),
                             .rope = kernel("liger_rope"),
                             .cross_entropy = kernel("liger_cross_entropy"),
                             .linear_cross_entropy = kernel("liger_fused_linear_cross_entropy")};
  settings.skip("liger_layer_norm");  // only vision towers have one
  const Named setting = settings.named(
      "liger_fused_linear_cross_entropy liger_cross_entropy liger_rms_norm liger_glu_activation liger_rope");
  if (!kernels.norm && !kernels.gate && !kernels.rope && !kernels.cross_entropy && !kernels.linear_cross_entropy)
    return;
  if (has_plugin) {
    use_liger(reader, setting, kernels);
  } else {
    reader.ignore(setting, "The liger_ settings do nothing without their plugin.",
                  "Add axolotl.integrations.liger.LigerPlugin to plugins.");
  }
}

void read_cut_loss(Reader& reader, const AxolotlHabits& habits, bool has_plugin) {
  Job& job = reader.job;
  const Named setting = reader.settings.named("cut_cross_entropy plugins");
  if (!reader.settings.flag("cut_cross_entropy").value_or(has_plugin)) return;
  if (!has_plugin) {
    reader.ignore(setting, "cut_cross_entropy does nothing without its plugin.",
                  "Add axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin to plugins.");
    return;
  }
  job.loss.kind = Loss::Kind::cut;
  job.loading.narrows_them_again = job.loading.place != Loading::Place::shards;
  if (!job.preference) return;
  Finding finding{
      .code = "fused-loss-without-labels",
      .severity = Severity::warning,
      .settings = {{"cut_cross_entropy", setting.where}},
      .message =
          "Cut Cross Entropy saves nothing here: preference training passes no labels, so whole logits are made.",
      .fix = "Remove it and its plugin."};
  if (habits.cut_loss_breaks_gemma3 && job.architecture.vision) {
    finding.severity = Severity::error;
    finding.message =
        "Without labels, Cut Cross Entropy before Axolotl 0.11 returns Gemma 3's hidden states as its logits. "
        "The loss then stops at a device-side assert.";
  }
  reader.report(finding);
}

// Why the release stops at the LoRA kernels, if it does.
std::string objection_to_kernels(Reader& reader, const AxolotlHabits& habits) {
  const Job& job = reader.job;
  const std::string method = reader.settings.word("rl").value_or("");
  if (habits.kernels_refuse_rl && !method.empty()) return "Axolotl 0.10 to 0.15 refuse the LoRA kernels with rl.";
  if (habits.kernels_break_dpo && has_word("dpo ipo kto", method)) {
    return text(
        "With rl: {} the model is not yet a PEFT model when the LoRA kernels are patched in, which is a TypeError "
        "before Axolotl 0.21.",
        method);
  }
  if (job.loading.quantization && job.loading.quantization->bits == 8)
    return "Axolotl refuses the LoRA kernels over 8-bit weights.";
  const auto* fsdp = job.parallelism.as<Fsdp>();
  if (fsdp && job.parallelism.ranks > 1 && (fsdp->version == 1 || !habits.kernels_take_fsdp2)) {
    return "Axolotl refuses the LoRA kernels under FSDP, except under FSDP2 from 0.12.";
  }
  return {};
}

void read_lora_kernels(Reader& reader, const AxolotlHabits& habits) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  std::vector<Named> asked;
  bool any_is_set = false;
  for (const char* name : {"lora_mlp_kernel", "lora_qkv_kernel", "lora_o_kernel"}) {
    any_is_set = any_is_set || settings.has(name);
    if (settings.flag(name).value_or(false)) asked.push_back(settings.named(name));
  }
  const bool unasked =
      habits.enables_kernels && !any_is_set && !settings.is_on("rl") && !settings.is_on("trust_remote_code");
  if (!job.lora || (asked.empty() && !unasked)) return;
  if (job.lora->decomposes || job.loading.keeps_packed()) {
    reader.assume("Over DoRA or a checkpoint that stays packed, the LoRA kernels keep what PEFT's own layers do.");
    return;
  }

  if (std::string objection = objection_to_kernels(reader, habits); !objection.empty()) {
    if (asked.empty()) return;
    reader.report({.code = "lora-kernels-refused",
                   .severity = Severity::error,
                   .settings = asked,
                   .message = std::move(objection),
                   .fix = "Turn the lora_*_kernel settings off."});
    return;
  }
  if (settings.number("lora_dropout").value_or(0) > 0 && !habits.kernels_take_dropout) {
    if (asked.empty()) return;
    reader.report({.code = "lora-kernels-skipped",
                   .severity = Severity::warning,
                   .settings = asked,
                   .message = "Before Axolotl 0.16 the LoRA kernels are skipped if there is dropout.",
                   .fix = "Set lora_dropout to 0."});
    return;
  }

  // A kernel needs an adapter on each of its projections.
  Lora& lora = *job.lora;
  const auto serves = [&](const char* setting, std::string_view projections) {
    const auto is_target = [&](const std::string& name) { return std::ranges::count(lora.targets, name) > 0; };
    return (unasked || settings.is_on(setting)) &&
           (lora.all_linear || std::ranges::all_of(split(projections, " "), is_target));
  };
  const bool has_usual_names = !has_word("gpt2 gpt_bigcode gpt_neox gptj opt phi phi3", job.architecture.type);
  if (!has_usual_names) return;
  lora.kernels = {
      .mlp = serves("lora_mlp_kernel", "gate_proj up_proj down_proj") && job.architecture.experts.count == 0,
      .qkv = serves("lora_qkv_kernel", "q_proj k_proj v_proj"),
      .output = serves("lora_o_kernel", "o_proj")};
  if (lora.kernels.mlp) job.code.fuses_gate = true;
}

}  // namespace

void read_axolotl_kernels(Reader& reader, const AxolotlHabits& habits) {
  const Named setting = reader.settings.named("plugins");
  const std::vector<std::string> plugins = reader.settings.words("plugins");
  for (const std::string& plugin : plugins) {
    const std::string name = plugin.substr(plugin.rfind('.') + 1);
    if (has_word("LigerPlugin CutCrossEntropyPlugin SwanLabPlugin LMEvalPlugin", name)) continue;
    reader.out.unmodelled.push_back(text("the plugin {} ({})", name, setting.where));
  }
  read_liger(reader, has_plugin(plugins, "LigerPlugin"));
  read_cut_loss(reader, habits, has_plugin(plugins, "CutCrossEntropyPlugin"));
  read_lora_kernels(reader, habits);
}

}  // namespace willfit
