#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/compilation.h"
#include "frameworks/sequence_split.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr std::array setting_spans{
    SettingSpan{"evaluation_strategy", "transformers", {}, {4, 51}, "eval_strategy"},
    SettingSpan{"eval_strategy", "transformers", {4, 41}, today, "evaluation_strategy"},
    SettingSpan{"adafactor", "transformers", {}, {5, 0}, "optim adafactor"},
    SettingSpan{"activation_checkpointing", "transformers", {5, 23}, today, "gradient_checkpointing"},
    SettingSpan{"activation_checkpointing_kwargs", "transformers", {5, 23}, today, "gradient_checkpointing_kwargs"},
};

constexpr auto optimizers = std::to_array<std::pair<std::string_view, OptimizerKind>>({
    {"adamw_hf", OptimizerKind::adamw_loop},
    {"adamw_torch", OptimizerKind::adamw_foreach},
    {"adamw_torch_fused", OptimizerKind::adamw_fused},
    {"adamw_8bit", OptimizerKind::adam_8bit},
    {"adamw_bnb_8bit", OptimizerKind::adam_8bit},
    {"paged_adamw_8bit", OptimizerKind::paged_adam_8bit},
    {"paged_adamw_32bit", OptimizerKind::paged_adam_32bit},
    {"adamw_torch_8bit", OptimizerKind::torchao_8bit},
    {"adamw_torch_4bit", OptimizerKind::torchao_4bit},
    {"rmsprop", OptimizerKind::rmsprop},
    {"sgd", OptimizerKind::sgd},
    {"adafactor", OptimizerKind::adafactor},
});

constexpr std::string_view other_optimizers =
    "adagrad adalomo adamw_anyprecision adamw_apex_fused adamw_torch_npu_fused "
    "adamw_torch_xla ademamix ademamix_8bit apollo_adamw apollo_adamw_layerwise galore_adafactor "
    "galore_adafactor_layerwise galore_adamw galore_adamw_8bit galore_adamw_8bit_layerwise galore_adamw_layerwise "
    "grokadamw lion_32bit lion_8bit lomo paged_ademamix_32bit paged_ademamix_8bit paged_lion_32bit paged_lion_8bit "
    "rmsprop_bnb rmsprop_bnb_32bit rmsprop_bnb_8bit schedule_free_adamw schedule_free_radam schedule_free_sgd "
    "stable_adamw";

// Those that a script makes itself, by package and class.
constexpr auto optimizer_classes = std::to_array<std::pair<std::string_view, OptimizerKind>>({
    {"torch.AdamW torch.Adam", OptimizerKind::adamw_foreach},
    {"torch.FusedAdamW torch.FusedAdam", OptimizerKind::adamw_fused},
    {"bitsandbytes.AdamW8bit bitsandbytes.Adam8bit", OptimizerKind::adam_8bit},
    {"bitsandbytes.PagedAdamW8bit bitsandbytes.PagedAdam8bit", OptimizerKind::paged_adam_8bit},
    {"torchao.AdamW8bit torchao.Adam8bit torchao.AdamWFp8 torchao.AdamFp8", OptimizerKind::torchao_8bit},
    {"torchao.AdamW4bit torchao.Adam4bit", OptimizerKind::torchao_4bit},
});

// One that is not known stays left over, and so is listed as not modelled.
void read_own_optimizer(Reader& reader) {
  const Settings::Setting* given = reader.settings.peek("optimizers");
  const auto* name = given && given->known ? given->value.get<std::string>() : nullptr;
  if (!name) return;
  const auto* row =
      std::ranges::find_if(optimizer_classes, [&](const auto& known) { return has_word(known.first, *name); });
  if (row == optimizer_classes.end() && name->find("Muon") == std::string::npos) return;
  const OptimizerKind kind = row == optimizer_classes.end() ? OptimizerKind::muon : row->second;
  reader.job.optimizer = {.kind = kind, .block = kind == OptimizerKind::torchao_4bit ? 128 : 256};
  if (kind == OptimizerKind::muon) reader.assume("Muon has the layers' matrices, and AdamW has the other parameters.");
  reader.out.names.optimizer = reader.settings.named("optimizers");
  reader.settings.skip("optimizers");
}

void read_optimizer(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  reader.out.names.optimizer = settings.named("optim");
  std::string allowed(other_optimizers);
  for (const auto& [name, kind] : optimizers) allowed += text(" {}", name);
  std::string name = settings.choice("optim", allowed).value_or(std::string(habits.optimizer));
  if (settings.flag("adafactor").value_or(false)) name = "adafactor";
  const auto* found = std::ranges::find(optimizers, name, [](const auto& row) { return row.first; });
  if (found == optimizers.end()) {
    throw NotModelled(text("the optimizer {} is not modelled yet", name), reader.out.names.optimizer.where);
  }
  reader.job.optimizer = {.kind = found->second, .embeddings_keep_32_bit_state = habits.embeddings_keep_32_bit_state};
  if (found->second == OptimizerKind::torchao_4bit) reader.job.optimizer.block = habits.block_of_4_bit_state;
  read_own_optimizer(reader);
  reader.job.clips = settings.number("max_grad_norm").value_or(1) > 0;
}

void read_mixed_precision(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  const bool fp16 = settings.flag("fp16").value_or(false);
  const bool bf16 = settings.flag("bf16").value_or(habits.bf16 && !fp16);
  reader.out.names.mixed_precision = settings.named(fp16 ? "fp16" : "bf16");
  if (fp16 && bf16) throw BadInput("fp16 and bf16 are both on: choose one", reader.out.names.mixed_precision.where);
  const std::string launched = settings.loose_choice("accelerate.mixed_precision", "no fp16 bf16 fp8");
  if (launched == "fp8")
    throw NotModelled("fp8 is not modelled yet", settings.named("accelerate.mixed_precision").where);
  if (has_word("fp16 bf16", launched)) reader.job.autocast = launched == "fp16" ? DType::float16 : DType::bfloat16;
  if (fp16 || bf16) reader.job.autocast = fp16 ? DType::float16 : DType::bfloat16;
}

void read_checkpointing(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const std::string old_name = "gradient_checkpointing";
  const std::string name = settings.has("activation_checkpointing") ? "activation_checkpointing" : old_name;
  reader.out.names.checkpointing = settings.named(name);
  settings.skip(old_name);
  const Named kind =
      settings.named("activation_checkpointing_kwargs.use_reentrant gradient_checkpointing_kwargs.use_reentrant");
  const bool reentrant = settings.flag(kind.name).value_or(habits.reentrant);
  if (habits.checkpointing_works) {
    reader.out.checkpointing_if_on = reentrant ? Checkpointing::reentrant : Checkpointing::non_reentrant;
  }
  reader.out.asks_for_checkpointing = settings.flag(name).value_or(habits.checkpointing);
  if (!reader.out.asks_for_checkpointing) return;
  for (const std::string& prefix : {old_name, std::string("activation_checkpointing")}) {
    reader.refuse_methods(text("{0}_kwargs.selective {0}_kwargs.every_n_layers {0}_kwargs.offload", prefix));
  }
  job.checkpointing = reader.out.checkpointing_if_on;
  if (!habits.checkpointing_works) {
    reader.out.ignored.push_back(
        {reader.out.names.checkpointing,
         text("This release of transformers never checkpoints a {} model.", job.architecture.type),
         "Use transformers 5."});
  }
  job.inputs_require_grad = habits.checkpointing_enables_input_gradients || (job.lora && reentrant);
}

void read_evaluation(Reader& reader, bool evaluates_on_request) {
  Settings& settings = reader.settings;
  reader.out.names.eval_batch_size = settings.named("per_device_eval_batch_size");
  const std::string strategy = settings.named("eval_strategy evaluation_strategy").name;
  // YAML reads a bare `no` as false.
  const bool scheduled = settings.is_on(strategy) && settings.choice(strategy, "steps epoch");
  settings.skip(strategy);
  // `evaluate` is a script's own call of that method.
  const bool at_end =
      (settings.flag("do_eval").value_or(false) && evaluates_on_request) || settings.flag("evaluate").value_or(false);
  const bool at_start = settings.flag("eval_on_start").value_or(false);
  const int64_t batch_size = settings.count("per_device_eval_batch_size", 1, most_rows).value_or(8);
  if (scheduled || at_end || at_start) reader.job.evaluation = Evaluation{.batch_size = batch_size};
}

void read_cache(Reader& reader, const TrainerHabits& habits) {
  Job& job = reader.job;
  const bool checkpoints = reader.out.asks_for_checkpointing;
  const bool cleared = checkpoints && habits.checkpointing_clears_use_cache;
  const bool on =
      reader.settings.flag("use_cache").value_or(habits.config_sets_cache && job.architecture.uses_cache && !cleared);
  job.uses_cache = on && habits.caches_in_training && (!checkpoints || habits.caches_under_checkpointing);
  job.cache_is_an_output = habits.cache_is_an_output;
  if (job.evaluation) job.evaluation->uses_cache = on;
}

void read_kernels(Reader& reader) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("use_liger_kernel use_liger");
  const auto kernel = [&](std::string_view names, bool usual) {
    std::string keys;
    for (const std::string& name : split(names, " ")) keys += " liger_kernel_config." + name;
    return settings.flag(settings.named(keys).name).value_or(usual);
  };
  if (!settings.flag(setting.name).value_or(false)) return;
  use_liger(reader, setting,
            {.norm = kernel("rms_norm", true),
             .gate = kernel("swiglu geglu", true),
             .rope = kernel("rope", true),
             .cross_entropy = kernel("cross_entropy", false),
             .linear_cross_entropy = kernel("fused_linear_cross_entropy", true)});
}

void read_files(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  job.loading.maps_checkpoint = habits.maps_checkpoint;
  job.loading.warm_up = warm_up_for(job, habits);
  job.resumes = settings.is_on("resume_from_checkpoint");
  settings.skip("resume_from_checkpoint");
  const bool saves_checkpoints = !settings.has("save_strategy") || settings.is_on("save_strategy");
  job.saving = {.adapters_only = job.lora.has_value(),
                .with_optimizer = saves_checkpoints && !settings.flag("save_only_model").value_or(false),
                .file_bytes = habits.file_bytes};
}

}  // namespace

void use_liger(Reader& reader, const Named& setting, const LigerKernels& kernels) {
  Job& job = reader.job;
  if (has_word("gpt2 gpt_bigcode gpt_neox gptj olmoe opt phi qwen2_moe starcoder2", job.architecture.type)) {
    reader.ignore(setting, text("Liger has no kernels for a {} model.", job.architecture.type), "Remove it.");
    return;
  }
  job.code.fuses_norm = kernels.norm;
  job.code.fuses_gate = kernels.gate;
  job.code.fuses_rope = kernels.rope;
  job.loss.fuses_cross_entropy = kernels.cross_entropy;
  if (kernels.linear_cross_entropy) job.loss.kind = Loss::Kind::fused_chunks;
  reader.out.untraced_paths.emplace_back("Liger's kernels");
}

void read_training_arguments(Reader& reader, const TrainerHabits& habits, bool evaluates_on_request) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  reader.drop_unknown(setting_spans);
  reader.refuse_methods("use_cpu no_cuda parallelism_config accelerate.parallelism_config accelerate.use_cpu");
  if (settings.flag("do_train") == false) {
    throw NotModelled("a job that does not train is not modelled yet", settings.named("do_train").where);
  }

  reader.out.names.batch_size = settings.named("per_device_train_batch_size");
  job.batch_size = settings.count("per_device_train_batch_size", 1, most_rows).value_or(habits.batch_size);
  reader.out.names.accumulation = settings.named("gradient_accumulation_steps");
  job.accumulation = settings.count("gradient_accumulation_steps", 1, most_rows).value_or(1);
  job.fetches_whole_step = habits.fetches_whole_step;
  job.empties_cache_each_step = settings.count("torch_empty_cache_steps", 1, INT32_MAX) == 1;
  job.loss = habits.loss;
  if (job.architecture.experts.returns_router_logits) job.loss.balancing = habits.balancing;
  read_mixed_precision(reader, habits);
  read_checkpointing(reader, habits);
  read_optimizer(reader, habits);
  read_evaluation(reader, evaluates_on_request);
  read_cache(reader, habits);
  read_kernels(reader);
  read_compilation(reader);
  read_files(reader, habits);
  read_sharding(reader, habits);
  read_accelerate_split(reader);
}

}  // namespace willfit
