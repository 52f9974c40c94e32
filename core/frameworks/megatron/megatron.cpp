#include "frameworks/megatron/megatron.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/megatron/reading.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using megatron::Habits;
using megatron::Kernels;
using megatron::Options;
using megatron::Recompute;
using megatron::Update;

constexpr int64_t most_draft_layers = 16;

constexpr auto rules = std::to_array<VersionRule<Habits>>({
    {"megatron-core", {0, 13}, [](Habits& habits) { habits.weighs_before_second_expert_layer = true; }},
    {"megatron-core", {0, 14}, [](Habits& habits) { habits.head_shares_dummy_gradient = true; }},
    {"transformer-engine", {2, 3}, [](Habits& habits) { habits.layers_share_dummy_gradients = true; }},
    {"transformer-engine", {2, 8}, [](Habits& habits) { habits.keeps_output_before_exchange = true; }},
});

bool is_set(Settings& settings, std::string_view key, bool usual = false) { return settings.flag(key).value_or(usual); }

// "bf16" on a command line, and "torch.bfloat16" in a script.
DType read_dtype(Settings& settings, std::string_view key) {
  const std::string name = lower(settings.spelling(key));
  if (name.ends_with("bf16") || name.ends_with("bfloat16")) return DType::bfloat16;
  if (name.ends_with("16")) return DType::float16;
  return name.ends_with('8') ? DType::uint8 : DType::float32;
}

void require_shapes(Reader& reader) {
  constexpr std::array<std::array<std::string_view, 2>, 6> needed{{{"num_layers", "LAYERS"},
                                                                   {"hidden_size", "WIDTH"},
                                                                   {"num_attention_heads", "HEADS"},
                                                                   {"vocab_size", "TOKENS"},
                                                                   {"seq_length", "TOKENS"},
                                                                   {"micro_batch_size", "ROWS"}}};
  for (const auto& [key, example] : needed) {
    if (!reader.settings.has(key)) reader.need(reader.settings.named(key).name, example);
  }
  reader.stop_if_missing();
}

void read_rows(Reader& reader, const megatron::Degrees& degrees) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  job.rows.fill_cap = true;
  job.rows.may_differ = false;
  job.rows.tokens = settings.count("seq_length", 1, most_tokens).value_or(1);
  if (degrees.context > 1) {
    require_multiple(reader, "seq_length", job.rows.tokens, "context_parallel_size", 2 * degrees.context,
                     "twice the context ranks");
  }
  if (degrees.splits_sequence) {
    require_multiple(reader, "seq_length", job.rows.tokens, "tensor_model_parallel_size", degrees.tensor);
  }
}

megatron::Attention read_attention_kernel(Reader& reader, const Options& options) {
  const std::string written = lower(reader.settings.spelling("attention_backend"));
  const std::string backend = written.starts_with("flash_") ? "flash" : written;  // ms-swift's flash_2 and flash_3
  const auto is_off = [&](const char* name) { return reader.variable(name) == "0"; };
  const int capability = reader.out.gpu.compute_capability;
  const bool is_usable = options.kernels.transformer_engine && is_half(options.dtype) && capability >= 80;
  const bool may_fuse = !backend.ends_with("flash") && !is_off("NVTE_FUSED_ATTN");
  const bool may_flash = !backend.ends_with("fused") && !is_off("NVTE_FLASH_ATTN");
  if (!is_usable || backend.ends_with("unfused") || backend.ends_with("local") || (!may_fuse && !may_flash)) {
    return megatron::Attention::unfused;
  }
  // Transformer Engine prefers cuDNN from Hopper on, and FlashAttention 2 takes no latent attention.
  const bool is_cudnn = may_fuse && (capability >= 90 || !may_flash || options.latent);
  return is_cudnn ? megatron::Attention::cudnn : megatron::Attention::flash;
}

void read_kernels(Reader& reader, Options& options) {
  Settings& settings = reader.settings;
  Kernels& kernels = options.kernels;
  kernels.transformer_engine = settings.loose_choice("transformer_impl", "transformer_engine local") != "local";
  kernels.attention = read_attention_kernel(reader, options);
  const std::string context = join(settings.words("cp_comm_type"), " ");
  if (has_word(context, "a2a")) kernels.context = Kernels::Context::all_to_all;
  if (has_word(context, "all_gather") || has_word(context, "allgather")) kernels.context = Kernels::Context::gathered;
  const bool is_in_place = settings.loose_choice("cross_entropy_fusion_impl", "native te") == "te";
  if (is_set(settings, "cross_entropy_loss_fusion")) {
    kernels.loss = is_in_place ? Kernels::Loss::in_place : Kernels::Loss::compiled;
  }
  kernels.softmax_in_float = is_set(settings, "attention_softmax_in_fp32", true);
  kernels.softmax_in_float |= is_set(settings, "apply_query_key_layer_scaling");
  kernels.fuses_softmax = is_set(settings, "masked_softmax_fusion");
  kernels.fuses_activation = is_set(settings, "bias_activation_fusion");
  kernels.fuses_dropout = is_set(settings, "bias_dropout_fusion");
  kernels.fuses_rope = is_set(settings, "apply_rope_fusion");
  kernels.fuses_accumulation = is_set(settings, "gradient_accumulation_fusion");
  kernels.overlaps_tensor_communication = is_set(settings, "tp_comm_overlap") && options.degrees.splits_sequence;
  kernels.fp8 = settings.is_on("fp8") && kernels.transformer_engine;
  settings.skip("fp8");
  kernels.stores_fp8_weights = is_set(settings, "fp8_param") && kernels.fp8;

  if (kernels.fp8 && reader.out.gpu.compute_capability < 89) {
    reader.refuse(settings.named("fp8"), text("The {} has no FP8.", reader.out.gpu.name), "Remove it.");
  }
  if (options.degrees.context > 1 && kernels.attention == megatron::Attention::unfused) {
    reader.refuse(settings.named("context_parallel_size"),
                  "Context parallelism needs Transformer Engine's fused or flash attention.", "Use one, in 16 bits.");
  }
}

void read_recompute(Reader& reader, Recompute& recompute) {
  Settings& settings = reader.settings;
  const std::string granularity = settings.loose_choice("recompute_granularity", "full selective");
  const std::string method = settings.loose_choice("recompute_method", "uniform block");
  const auto count = settings.count("recompute_num_layers", method == "uniform" ? 1 : 0, most_megatron_layers);
  const bool spreads = is_set(settings, "distribute_saved_activations");
  const std::string modules =
      settings.has("recompute_modules") ? join(settings.words("recompute_modules"), " ") : "core_attn";
  recompute.experts = is_set(settings, "moe_layer_recompute");
  if (granularity == "full") {
    recompute = {.layers = method == "block" ? Recompute::Layers::block : Recompute::Layers::uniform,
                 .count = count.value_or(1),
                 .spreads_inputs = spreads};
    if (method.empty() || !count) {
      reader.refuse(settings.named("recompute_granularity"), "Full recomputation has no default method or count.",
                    text("Set {} to uniform and {} to 1.", settings.named("recompute_method").name,
                         settings.named("recompute_num_layers").name));
    }
  } else if (granularity == "selective") {
    recompute = {.core_attention = has_word(modules, "core_attn"),
                 .mlp = has_word(modules, "mlp"),
                 .experts = recompute.experts || has_word(modules, "moe"),
                 .expert_activation = has_word(modules, "moe_act"),
                 .norms = has_word(modules, "layernorm"),
                 .latent_projection = has_word(modules, "mla_up_proj")};
  }
}

void read_update(Reader& reader, Options& options) {
  Settings& settings = reader.settings;
  Update& update = options.update;
  if (is_set(settings, "use_distributed_optimizer")) update.kind = Update::Kind::distributed;
  const int64_t replicas = options.degrees.data * options.degrees.context;
  update.instances = settings.count("num_distributed_optimizer_instances", 1, replicas).value_or(1);
  update.gradients = is_set(settings, "grad_reduce_in_fp32") ? DType::float32 : options.dtype;
  update.overlaps = is_set(settings, "overlap_grad_reduce");
  const Named optimizer = settings.named("optimizer");
  const std::string name = lower(settings.spelling("optimizer"));
  if (name.find("muon") != std::string::npos) throw NotModelled("Muon is not modelled yet", optimizer.where);
  update.is_sgd = name == "sgd";
  if (is_set(settings, "optimizer_cpu_offload")) {
    update.offloaded_share = std::clamp(settings.number("optimizer_offload_fraction").value_or(0), 0.0, 1.0);
  }
  update.precision_aware = is_set(settings, "use_precision_aware_optimizer");
  if (!update.precision_aware) return;
  if (update.kind == Update::Kind::whole) {
    reader.refuse(settings.named("use_precision_aware_optimizer"), "It works only with the distributed optimizer.",
                  "Turn that on too.");
  }
  update.master = read_dtype(settings, "main_params_dtype");
  update.first_moment = read_dtype(settings, "exp_avg_dtype");
  update.second_moment = read_dtype(settings, "exp_avg_sq_dtype");
  update.keeps_remainders =
      is_set(settings, "store_param_remainders", reader.version("megatron-core") >= Version{0, 13}) &&
      options.dtype == DType::bfloat16 && update.master == DType::float32;
}

// Each kind of parallelism has a communicator of its own, beside that of all ranks (docs/memory.md).
void add_communicators(Reader& reader, const megatron::Degrees& degrees) {
  constexpr ContextSize over_nvlink{0.5, 0.65, 1};
  Gpu& gpu = reader.out.gpu;
  const ContextSize each = gpu.nccl.usual > pcie_nccl.usual ? over_nvlink : pcie_nccl;
  for (const int64_t degree : {degrees.tensor, degrees.pipeline, degrees.context, degrees.expert, degrees.data}) {
    if (degree == 1) continue;
    gpu.context = {gpu.context.low + each.low, gpu.context.usual + each.usual, gpu.context.high + each.high};
    reader.out.nccl_bytes += from_gib(each.usual);
  }
}

Options begin_options(Reader& reader) {
  Settings& settings = reader.settings;
  reader.refuse_methods(
      "use_megatron_fsdp use_custom_fsdp use_torch_fsdp2 cpu_offloading is_hybrid_model "
      "hybrid_override_pattern hybrid_layer_pattern heterogeneous_layers_config_path");
  Options options{.habits = {false, false, false, false}};
  apply_rules<Habits>(rules, reader.out.stack, {}, options.habits);
  options.dtype = is_set(settings, "fp16") ? DType::float16 : DType::float32;
  if (is_set(settings, "bf16")) options.dtype = DType::bfloat16;
  options.batch_has_mask = is_set(settings, "create_attention_mask");
  return options;
}

void finish_options(Reader& reader, Options& options) {
  const Settings& settings = reader.settings;
  options.draft_layers = reader.settings.count("mtp_num_layers", 0, most_draft_layers).value_or(0);
  options.repeats_draft = reader.settings.flag("mtp_use_repeated_layer").value_or(false);
  read_megatron_stages(reader, options);
  read_kernels(reader, options);
  read_recompute(reader, options.recompute);
  read_update(reader, options);

  Reading::Names& names = reader.out.names;
  names.batch_size = settings.named("micro_batch_size");
  names.length = settings.named("seq_length");
  names.checkpointing = settings.named("recompute_granularity");
  names.attention = settings.named("attention_backend");
  names.sharding = settings.named("use_distributed_optimizer");
}

}  // namespace

void read_megatron_batch(Reader& reader, const megatron::Degrees& degrees) {
  Job& job = reader.job;
  job.batch_size = reader.settings.count("micro_batch_size", 1, most_rows).value_or(1);
  const int64_t at_once = job.batch_size * degrees.data;
  const int64_t global = reader.settings.count("global_batch_size", 1, INT32_MAX).value_or(at_once);
  job.accumulation = require_multiple(reader, "global_batch_size", global, "micro_batch_size", at_once,
                                      "the micro batch times the data ranks") /
                     at_once;
}

Options read_megatron(Reader& reader) {
  Options options = begin_options(reader);
  require_shapes(reader);
  read_megatron_degrees(reader, options);
  read_rows(reader, options.degrees);
  read_megatron_batch(reader, options.degrees);
  limit_tokens(reader.job.batch_size, reader.job.rows.tokens, reader.settings.named("seq_length"));
  read_megatron_model(reader, options);
  finish_options(reader, options);
  return options;
}

Options read_megatron_from_hub(Reader& reader) {
  Options options = begin_options(reader);
  reader.stop_if_missing();
  read_megatron_degrees(reader, options);
  convert_hub_model(reader, options);
  finish_options(reader, options);
  const megatron::Degrees& degrees = options.degrees;
  reader.job.rows.pad_to_multiple_of =
      (degrees.splits_sequence ? degrees.tensor : 1) * (degrees.context > 1 ? 2 * degrees.context : 1);
  return options;
}

void use_megatron(Reader& reader, const Options& options) {
  add_communicators(reader, options.degrees);
  read_cuda_setup(reader, trainer_habits(reader.out.stack, {}));
  reader.job.loading.dtype = options.dtype;
  reader.job.megatron = std::make_shared<Options>(options);
}

}  // namespace willfit
