#include "base/text.h"
#include "frameworks/axolotl/axolotl.h"

namespace willfit {
namespace {

void check_checkpointing(Reader& reader, const AxolotlHabits& habits) {
  const Job& job = reader.job;
  const Named& setting = reader.out.names.checkpointing;
  if (job.offloads != Job::Offloads::nothing && habits.offload_breaks &&
      reader.version("transformers") >= Version{4, 51}) {
    reader.report(
        {.code = "offload-checkpointing-crash",
         .severity = Severity::error,
         .settings = {setting},
         .message =
             "From transformers 4.51, offloaded checkpointing stops at an AttributeError on a functools.partial. "
             "Axolotl 0.9.0 mends that.",
         .fix = text("Set {} to true, or upgrade Axolotl.", setting.name)});
  }

  const auto& packing = job.loading.quantization;
  if (!packing || packing->bits != 4 || !job.lora) return;
  const auto* zero = job.parallelism.as<Zero>();
  if (zero && zero->stage == 3 && job.checkpointing == Checkpointing::non_reentrant) {
    reader.report({.code = "qlora-zero3-checkpointing",
                   .severity = Severity::warning,
                   .settings = {reader.out.names.sharding, setting},
                   .message = "4-bit weights under ZeRO-3 can stop non-reentrant checkpointing with a CheckpointError.",
                   .fix = "Use ZeRO-2 or no DeepSpeed where the weights fit."});
  }
  const Named kind = reader.settings.named("gradient_checkpointing_kwargs.use_reentrant");
  if (job.preference && job.parallelism.ranks > 1 && job.checkpointing == Checkpointing::reentrant &&
      reader.settings.word("adapter") == "qlora") {
    reader.refuse(kind, "Axolotl refuses reentrant checkpointing for QLoRA with rl on several GPUs.",
                  "Set use_reentrant to false.");
  }
}

void check_preference(Reader& reader, const AxolotlHabits& habits) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  if (!settings.is_on("rl")) return;
  if (settings.flag("sample_packing").value_or(false)) {
    reader.refuse(settings.named("sample_packing"), "Axolotl refuses sample_packing with rl.", "Turn it off.");
  }
  if (settings.flag("pad_to_sequence_len").value_or(false)) {
    reader.ignore(settings.named("pad_to_sequence_len"), "pad_to_sequence_len does nothing with rl.", "Remove it.");
  }
  if (habits.evaluates_rl_in_eights && settings.has("eval_batch_size")) {
    reader.ignore(settings.named("eval_batch_size"),
                  "Before Axolotl 0.10, rl evaluates 8 pairs at a time whatever eval_batch_size is.",
                  "Upgrade Axolotl, or set val_set_size to 0.");
  }
  const auto* fsdp = job.parallelism.as<Fsdp>();
  if (fsdp && fsdp->version == 2 && job.loading.quantization && habits.refuses_quantized_fsdp2_rl) {
    reader.refuse(reader.out.names.quantization,
                  "From 0.12, Axolotl refuses 4-bit and 8-bit weights with rl under FSDP2.",
                  "Use DeepSpeed, or no sharding.");
  }
}

void check_rope_scaling(Reader& reader) {
  const Named setting =
      reader.settings.named("overrides_of_model_config.rope_scaling model_config.rope_scaling rope_scaling");
  if (!reader.settings.is_on(setting.name)) return;
  for (const Settings::Setting& part : reader.settings.below(setting.name)) reader.settings.skip(part.name);
  reader.report({.code = "rope-scaling",
                 .severity = Severity::note,
                 .settings = {setting},
                 .message = "rope_scaling changes the frequencies of the rotation, and the size of no tensor.",
                 .fix = "For shorter rows, lower sequence_len."});
}

void add_ideas(Reader& reader) {
  const Job& job = reader.job;
  auto& ideas = reader.out.ideas;
  if (job.lora && reader.settings.word("adapter") != "qlora") {
    ideas.push_back({"adapter: qlora", {{"adapter", "qlora"}, {"load_in_4bit", true}, {"load_in_8bit", false}}});
  }
  if (job.loss.kind != Loss::Kind::cut) {
    const auto listed = reader.settings.words("plugins");
    Value::List plugins(listed.begin(), listed.end());
    plugins.emplace_back("axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin");
    ideas.push_back({"cut_cross_entropy", {{"plugins", plugins}, {"cut_cross_entropy", true}}});
  }
  if (job.lora && !job.lora->kernels.qkv) {
    ideas.push_back({"lora_*_kernel", {{"lora_mlp_kernel", true}, {"lora_qkv_kernel", true}, {"lora_o_kernel", true}}});
  }
  if (job.offloads == Job::Offloads::nothing) {
    ideas.push_back({"gradient_checkpointing: offload", {{"gradient_checkpointing", "offload"}}});
  }
}

}  // namespace

void check_axolotl(Reader& reader, const AxolotlHabits& habits) {
  check_checkpointing(reader, habits);
  check_preference(reader, habits);
  check_rope_scaling(reader);
  add_ideas(reader);
}

}  // namespace willfit
