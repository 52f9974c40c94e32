// `megatron sft`, `pt` and `rlhf`: megatron/arguments/megatron_args.py, and megatron/utils/utils.py for LoRA.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/loaders.h"
#include "frameworks/megatron/megatron.h"
#include "frameworks/swift/swift.h"

namespace willfit {
namespace {

// A field of Megatron-Core, and the arguments that set it.
constexpr auto megatron_arguments = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"fp8", "fp8_format"},
    {"fp8_param", "fp8_param_gather"},
    {"grad_reduce_in_fp32", "accumulate_allreduce_grads_in_fp32"},
    {"virtual_pipeline_model_parallel_size",
     "virtual_pipeline_model_parallel_size num_virtual_stages_per_pipeline_rank"},
    {"num_layers_in_first_pipeline_stage", "decoder_first_pipeline_num_layers"},
    {"num_layers_in_last_pipeline_stage", "decoder_last_pipeline_num_layers"},
});

// The fusions that are on by default, and the arguments that turned them off before 4.0.
constexpr auto fusions = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"masked_softmax_fusion", "no_masked_softmax_fusion"},
    {"bias_dropout_fusion", "no_bias_dropout_fusion"},
    {"bias_activation_fusion", "no_bias_swiglu_fusion"},
    {"gradient_accumulation_fusion", "no_gradient_accumulation_fusion"},
});

void add_megatron_defaults(Reader& reader, const SwiftJob& swift) {
  Settings& settings = reader.settings;
  const SwiftHabits& habits = swift.habits;
  for (const auto& [field, names] : megatron_arguments) settings.translate(field, settings.named(names).name);
  settings.translate("seq_length", swift_row_length(settings).name);
  for (const auto& [field, off] : fusions) settings.set_default(field, !settings.flag(off).value_or(false));
  settings.set_default("apply_rope_fusion", !settings.flag("no_rope_fusion").value_or(!habits.fuses_rope));
  if (!settings.is_on("bf16") && !settings.is_on("fp16")) {
    settings.set_default(swift.dtype == DType::bfloat16 ? "bf16" : "fp16", true);
  }
  const bool sums_in_float = settings.loose_choice("main_grads_dtype", "fp32 bf16") != "bf16";
  settings.set_default("grad_reduce_in_fp32", sums_in_float && settings.is_on("bf16"));
  const Value::Map defaults{
      {"global_batch_size", 16},
      {"recompute_granularity", "selective"},
      {"attention_backend", settings.is_on("use_flash_attn") ? "flash" : habits.attention_backend},
      {"cross_entropy_loss_fusion", habits.fuses_loss},
      {"use_distributed_optimizer", true},
      {"optimizer_offload_fraction", 1},
      {"moe_token_dispatcher_type", "alltoall"},
      {"moe_grouped_gemm", habits.groups_experts},
      {"moe_router_dtype", habits.routes_in_float ? "fp32" : "none"},
      {"dataloader_num_workers", 4}};
  for (const Value::Entry& entry : defaults) settings.set_default(entry.key, entry.value);
  if (habits.keeps_experts_whole) settings.set_default("expert_tensor_parallel_size", 1);
  // A dense model ignores these, and evaluation takes less than training.
  for (const char* key :
       {"expert_model_parallel_size", "moe_expert_capacity_factor", "moe_grouped_gemm", "moe_router_dtype",
        "split_dataset_ratio", "val_dataset", "cached_val_dataset", "linear_decoupled_in_proj", "adapters"}) {
    settings.skip(key);
  }
}

megatron::Adapters read_megatron_adapters(Reader& reader, const megatron::Options& options) {
  constexpr std::string_view linears =
      "linear_qkv linear_proj linear_fc1 linear_fc2 linear_q_proj linear_q_down_proj linear_q_up_proj "
      "linear_kv_down_proj linear_kv_up_proj in_proj out_proj";
  Settings& settings = reader.settings;
  const Named setting = reader.out.names.lora_targets = settings.named("target_modules");
  megatron::Adapters adapters{.rank = settings.count("lora_rank", 1, 1 << 16).value_or(8),
                              .dropout = settings.number("lora_dropout").value_or(0.05) > 0,
                              .targets = settings.words(setting.name),
                              .trained_whole = settings.words("modules_to_save")};
  std::ranges::replace(adapters.trained_whole, std::string("all-embedding"), std::string("word_embeddings"));
  if (reader.job.architecture.scores > 0) adapters.trained_whole.emplace_back("output_layer");
  const bool takes_all = adapters.targets.empty() || std::ranges::count(adapters.targets, "all-linear") > 0;
  const auto is_linear = [&](const std::string& name) { return has_word(linears, name.substr(name.rfind('.') + 1)); };
  if (!takes_all && std::ranges::none_of(adapters.targets, is_linear)) {
    throw BadInput(
        text("no linear layer of Megatron is named {}. Write all-linear, or some of linear_qkv, linear_proj, "
             "linear_fc1 and linear_fc2",
             join(adapters.targets, " or ")),
        setting.where);
  }
  if (takes_all) adapters.targets.clear();
  if (options.degrees.expert_tensor > 1 && reader.job.architecture.experts.count > 0 && takes_all) {
    reader.refuse(settings.named("expert_tensor_parallel_size tensor_model_parallel_size"),
                  "ms-swift's LoRA refuses experts that are split over tensor ranks.",
                  "Set expert_tensor_parallel_size to 1.");
  }
  return adapters;
}

void read_megatron_preference(Reader& reader, const SwiftJob& swift) {
  if (swift.task == SwiftTask::orpo) {
    throw BadInput("megatron rlhf has only dpo, kto, rm, grpo and gkd", reader.settings.named("rlhf_type").where);
  }
  Preference preference;
  if (swift.has_adapters) preference.reference = Preference::Reference::adapters_off;
  if (swift.task == SwiftTask::kto) preference.kind = Preference::Kind::unpaired;
  if (swift.task == SwiftTask::reward) {
    preference = {.kind = Preference::Kind::reward, .reference = Preference::Reference::none};
    reader.job.architecture.scores = 1;
  }
  reader.settings.skip("loss_type");
  reader.job.preference = preference;
}

megatron::Scoring read_scoring(Settings& settings, SwiftTask task) {
  using megatron::Scoring;
  if (task == SwiftTask::embedding) return Scoring::hidden_states;
  if (task == SwiftTask::ranks_by_words) return Scoring::two_words;
  if (task == SwiftTask::distillation) return Scoring::logits;
  if (task != SwiftTask::grpo) return Scoring::loss;
  return swift_needs_entropy(settings) ? Scoring::log_probs_and_entropy : Scoring::log_probs;
}

void check_swift_megatron(Reader& reader, const SwiftJob& swift, const megatron::Options& options) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  if (options.recompute.core_attention && settings.has("recompute_method")) {
    reader.refuse(settings.named("recompute_method"),
                  "Recomputation is selective, and ms-swift refuses a method for that.",
                  "Set recompute_granularity to full.");
  }
  if (job.architecture.type == "gpt_oss" && settings.spelling("attention_backend").starts_with("flash")) {
    reader.refuse(settings.named("attention_backend"), "FlashAttention has no attention sinks, which gpt-oss needs.",
                  "Set attention_backend to fused.");
  }
  if (swift.habits.sorts_only_padded_rows && job.rows.packed && settings.is_on("group_by_length")) {
    reader.refuse(settings.named("group_by_length"), "ms-swift refuses group_by_length with padding_free.",
                  "Remove it, or set padding_free to false.");
  }
  const bool trains_tower =
      !settings.flag("freeze_vit").value_or(true) || !settings.flag("freeze_aligner").value_or(true);
  settings.skip("freeze_aligner");
  settings.skip("vit_gradient_checkpointing");
  if (job.architecture.vision && trains_tower) {
    reader.out.unmodelled.push_back(
        text("training of the vision tower ({})", settings.named("freeze_vit freeze_aligner").where));
  }
}

}  // namespace

void read_swift_megatron(Reader& reader, const SwiftJob& swift) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  if (swift.task == SwiftTask::ranks) {
    throw BadInput("under Megatron, the only reranker is generative_reranker", settings.named("task_type").where);
  }
  if (settings.flag("language_model_only").value_or(false)) job.architecture.vision.reset();
  add_megatron_defaults(reader, swift);
  // The model is matched with its own head, before that makes way for scores.
  const int64_t scores = std::exchange(job.architecture.scores, 0);
  megatron::Options options = read_megatron_from_hub(reader);
  job.architecture.scores = scores;
  read_megatron_batch(reader, options.degrees);
  if (swift.compares_rows()) read_megatron_preference(reader, swift);
  if (swift.has_adapters) options.adapters = read_megatron_adapters(reader, options);
  for (const char* key : {"lora_rank", "lora_dropout", "target_modules"}) settings.skip(key);
  options.scoring = read_scoring(settings, swift.task);
  options.saves = !settings.flag("no_save_optim").value_or(false);
  use_megatron(reader, options);
  if (swift.generates()) {
    read_swift_megatron_grpo(reader, swift, options.degrees.data);
  } else {
    read_swift_rows(reader, swift,
                    swift.habits.padding_free && options.kernels.attention != megatron::Attention::unfused);
  }
  read_trainer_loaders(reader, options.dtype);
  check_swift_megatron(reader, swift, options);
}

}  // namespace willfit
