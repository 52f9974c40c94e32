// NeMo RL's models/automodel/setup.py and models/megatron/setup.py.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/automodel.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/nemo_rl/nemo_rl.h"
#include "frameworks/tensor_split.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr std::string_view harmless_in_nemo_rl_model =
    "dynamic_batching.* generation_batch_size hf_config_overrides.rope_scaling.* make_sequence_length_divisible_by "
    "max_grad_norm offload_optimizer_for_logprob reward_model_cfg.* scheduler* sequence_packing.* tokenizer.*";
constexpr std::string_view harmless_in_megatron =
    "checkpoint.* converter_type empty_unused_memory_level env_vars* force_reconvert_from_hf fp8_cfg.* "
    "freeze_moe_router linear_ce_fusion_chunk_size moe_enable_deepep moe_per_layer_logging moe_permute_fusion "
    "moe_router_bias_update_rate moe_router_dtype moe_router_enable_expert_bias moe_router_load_balancing_type "
    "moe_shared_expert_overlap moe_token_dispatcher_type mtp_detach_heads mtp_loss_scaling_factor peft.* "
    "pipeline_dtype recompute_* scheduler.* track_moe_metrics train_iters optimizer.adam_* optimizer.bf16 "
    "optimizer.clip_grad optimizer.fp16 optimizer.lr optimizer.min_lr optimizer.optimizer_offload_fraction "
    "optimizer.params_dtype optimizer.sgd_momentum optimizer.weight_decay "
    "distributed_data_parallel_config.average_in_collective "
    "distributed_data_parallel_config.data_parallel_sharding_strategy "
    "distributed_data_parallel_config.overlap_param_gather";

// The workers get these variables over the job's own.
void take_allocator_options(Settings& settings, const std::string& own) {
  const std::string key = own + "env_vars.PYTORCH_CUDA_ALLOC_CONF";
  if (settings.is_on(key)) settings.translate("env.PYTORCH_CUDA_ALLOC_CONF", key);
}

DType read_policy_dtype(Settings& settings, const std::string& root) {
  const std::string name = settings.choice(root + "precision", "bfloat16 float16 float32").value_or("bfloat16");
  return name == "bfloat16" ? DType::bfloat16 : name == "float16" ? DType::float16 : DType::float32;
}

void read_megatron_model(Reader& reader, const std::string& root, TokenScores scores) {
  Settings& settings = reader.settings;
  const std::string own = root + "megatron_cfg.";
  take_allocator_options(settings, own);
  const DType dtype = read_policy_dtype(settings, root);
  const bool recomputes = settings.flag(own + "activation_checkpointing").value_or(false);
  const bool is_selective = settings.spelling(own + "recompute_granularity") == "selective";
  settings.remove(own + "recompute_granularity");
  read_below(settings, own,
             "tensor_model_parallel_size pipeline_model_parallel_size context_parallel_size "
             "expert_model_parallel_size expert_tensor_parallel_size sequence_parallel");
  read_below(settings, own + "distributed_data_parallel_config.", "");
  skip_below(settings, own + "optimizer.", "bf16 fp16");
  for (const char* name : {"optimizer", "use_distributed_optimizer", "use_precision_aware_optimizer",
                           "optimizer_cpu_offload", "optimizer_offload_fraction"}) {
    settings.translate(name, own + "optimizer." + name);
  }
  if (settings.flag(own + "fp8_cfg.enabled").value_or(false)) read_below(settings, own + "fp8_cfg.", "");
  if (dtype != DType::float32) settings.set_default(dtype == DType::float16 ? "fp16" : "bf16", true);
  add_defaults(settings, own,
               "expert_tensor_parallel_size=1 optimizer.use_distributed_optimizer=true "
               "optimizer.use_precision_aware_optimizer=true");
  for (const char* key : {"bias_activation_fusion", "moe_grouped_gemm"}) settings.set_default(key, true);
  settings.set_default("moe_token_dispatcher_type", "alltoall");
  megatron::Options options = read_megatron_from_hub(reader);
  options.recompute = {};
  if (recomputes) {
    options.recompute = is_selective ? megatron::Recompute{.core_attention = true}
                                     : megatron::Recompute{.layers = megatron::Recompute::Layers::uniform, .count = 1};
  }
  if (settings.flag(own + "peft.enabled").value_or(false)) {
    reader.job.lora = Lora{.rank = settings.count(own + "peft.dim", 1, 1 << 16).value_or(8)};
    options.adapters = {.rank = reader.job.lora->rank,
                        .dropout = settings.number(own + "peft.dropout") > 0,
                        .targets = settings.words(own + "peft.target_modules"),
                        .shared_by_experts = true};
  }
  const Named defers = settings.named(own + "defer_fp32_logits");
  scores.widens_first = !settings.flag(defers.name).value_or(false);
  scores.is_split = scores.trains_in_chunks = true;
  scores.row_tokens = ceil_div(scores.row_tokens, options.degrees.context);
  if (scores.chunk_tokens > 0 && scores.widens_first) {
    reader.refuse(settings.named(root + "logprob_chunk_size"), "Megatron's workers refuse chunks of logits in fp32.",
                  text("Set {} to true.", defers.name));
  }
  const bool fuses_head = settings.flag(own + "use_linear_ce_fusion_loss").value_or(false);
  if (fuses_head)
    scores.chunk_tokens = settings.count(own + "linear_ce_fusion_chunk_size", 1, most_tokens).value_or(256);
  options.token_scores = scores;
  reader.job.policy = PolicyHead{.kind = fuses_head ? PolicyHead::Kind::chunks : PolicyHead::Kind::whole_logits,
                                 .token_scores = scores};
  use_megatron(reader, options);
  reader.out.names.checkpointing = settings.named(own + "activation_checkpointing");
  reader.out.asks_for_checkpointing = recomputes;
  skip_below(settings, own, harmless_in_megatron);
  skip_below(settings, root, "dtensor_cfg.* optimizer*");
}

void read_dtensor_lora(Reader& reader, const TrainerHabits& library, const std::string& own) {
  Settings& settings = reader.settings;
  if (settings.flag(own + "enabled").value_or(false)) {
    Lora lora = library.lora;
    lora.rank = settings.count(own + "dim", 1, 1 << 16).value_or(8);
    lora.dropout = settings.number(own + "dropout") > 0;
    lora.all_linear = true;
    if (settings.is_on(own + "target_modules") || settings.is_on(own + "exclude_modules"))
      reader.assume("LoRA is counted on every linear layer.");
    reader.job.lora = lora;
    reader.job.inputs_require_grad = true;
  }
  skip_below(settings, own, "*");
}

void read_context_split(Reader& reader, const Named& setting) {
  Job& job = reader.job;
  const int64_t cards = reader.settings.count(setting.name, 1, 1 << 10).value_or(1);
  if (job.parallelism.ranks % cards != 0) {
    reader.refuse(setting, text("{} must divide the {} GPUs.", setting.name, job.parallelism.ranks), "Lower it.");
  } else if (cards > 1 && job.rows.packed) {
    reader.refuse(setting, "DTensor's workers do not split packed rows.", "Turn sequence_packing off.");
  } else if (cards > 1) {
    job.sequence = {.ring = cards, .kind = SequenceSplit::Ring::gathered};
  }
}

void read_dtensor_optimizer(Reader& reader, const std::string& own) {
  Settings& settings = reader.settings;
  OptimizerOptions& options = reader.job.optimizer = {};
  const Named optimizer = settings.named(own + "name");
  const std::string name = settings.word(optimizer.name).value_or("torch.optim.AdamW");
  if (name.starts_with("transformer_engine.") && name.ends_with(".FusedAdam")) {
    read_engine_adam(reader, own + "kwargs.");
    return;
  }
  if (name != "torch.optim.AdamW")
    throw NotModelled(text("the optimizer {} is not modelled yet", name), optimizer.where);
  if (settings.flag(own + "kwargs.foreach") == false) options.kind = OptimizerKind::adamw_loop;
  if (settings.flag(own + "kwargs.fused").value_or(false)) options.kind = OptimizerKind::adamw_fused;
}

void read_automodel(Reader& reader, const std::string& own) {
  Settings& settings = reader.settings;
  const std::string keywords = own + "automodel_kwargs.";
  read_automodel_experts(reader, {own + "expert_parallel_size", keywords + "backend.", own + "moe_parallelizer."},
                         "deepep");
  reader.job.freezes_vision = settings.flag(keywords + "freeze_config.freeze_vision_tower").value_or(false);
  // Sound is never run, and NeMo RL does not call the hooks that those optimisations need.
  skip_below(settings, keywords, "freeze_config.freeze_audio_tower backend.enable_fsdp_optimizations");
}

void read_dtensor_model(Reader& reader, const std::string& root, TokenScores scores) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const std::string own = root + "dtensor_cfg.";
  take_allocator_options(settings, own);
  const Named tensor = settings.named(own + "tensor_parallel_size");
  job.whole_parameters = 0;  // of the policy, where this is another model
  split_tensors(reader, tensor,
                {.ranks = settings.count(tensor.name, 1, 1 << 16).value_or(1),
                 .splits_tokens = settings.flag(own + "sequence_parallel").value_or(false),
                 .splits_loss = true});
  TrainerHabits library = trainer_habits(reader.out.stack, job.architecture.type);
  read_context_split(reader, settings.named(own + "context_parallel_size"));
  scores.is_split = job.sequence.ring > 1 || job.parallelism.tensor.ranks > 1;
  job.policy = PolicyHead{.widens = true, .token_scores = scores};
  library.attention = job.sequence.ring > 1 ? "sdpa" : "flash_attention_2";
  job.code = library.code;
  // The workers' environment installs these two.
  job.code.recurrence.fuses_convolution = true;
  job.code.recurrence.fuses_scan = job.architecture.scan_package == "mamba-ssm";
  read_attention(reader, library);
  read_cuda_setup(reader, library);
  read_dtensor_lora(reader, library, own + "lora_cfg.");
  job.loading.place = Loading::Place::first_rank;
  job.autocast = read_policy_dtype(settings, root);
  reader.out.names.checkpointing = settings.named(own + "activation_checkpointing");
  job.checkpoints_inside_layers = reader.out.asks_for_checkpointing =
      settings.flag(own + "activation_checkpointing").value_or(false);

  Fsdp fsdp = library.fsdp;
  fsdp.version = 2;
  fsdp.compute_dtype = job.autocast;
  fsdp.reduces_in_float = fsdp.reduces_every_micro_batch = true;
  fsdp.offloads = settings.flag(own + "cpu_offload").value_or(false);
  fsdp.saves_whole = false;
  const int64_t replicas = settings.count(own + "dp_replicate_size", 1, 1 << 16).value_or(1);
  fsdp.group = std::max<int64_t>(job.parallelism.ranks / (replicas * job.parallelism.tensor.ranks), 1);
  job.parallelism.kind = fsdp;

  read_automodel(reader, own);
  read_dtensor_optimizer(reader, root + "optimizer.");
  skip_below(settings, root,
             "megatron_cfg.* optimizer.kwargs.* dtensor_cfg._v2 dtensor_cfg.enabled dtensor_cfg.env_vars* "
             "dtensor_cfg.automodel_kwargs.force_hf dtensor_cfg.clear_cache_every_n_steps");
}

}  // namespace

void read_nemo_rl_model(Reader& reader, const std::string& root, TokenScores scores) {
  Settings& settings = reader.settings;
  const bool is_megatron = settings.flag(root + "megatron_cfg.enabled").value_or(false);
  const bool fuses_rows = is_megatron && settings.flag(root + "sequence_packing.fuse_loss").value_or(false);
  scores.chunk_tokens = settings.count(root + "logprob_chunk_size", 0, most_tokens).value_or(0);
  const int64_t row = settings.count(root + "max_total_sequence_length", 2, most_tokens).value_or(512);
  if (reader.job.rows.packed && !fuses_rows) scores.row_tokens = row;
  (is_megatron ? read_megatron_model : read_dtensor_model)(reader, root, scores);
  skip_below(settings, root, harmless_in_nemo_rl_model);
}

// Megatron's fields can stand for only one model's settings, so this one is read from a copy.
std::shared_ptr<const Job> read_other_nemo_rl_model(Reader& reader, const std::string& root, const TokenScores& scores,
                                                    bool has_value_head) {
  const Settings before = reader.settings;
  const Gpu gpu = reader.out.gpu;
  auto model = read_other_model(reader, [&] {
    const Architecture shapes = read_other_architecture(reader, root + "model_name", "policy.model_name");
    reader.job.architecture = has_value_head ? with_value_head(shapes) : shapes;
    read_nemo_rl_model(reader, root, scores);
    if (!has_value_head) skip_below(reader.settings, root, "generation.* train_* draft.*");
  });
  const Settings after = std::exchange(reader.settings, before);
  for (const Settings::Setting& setting : before.unused()) {
    const Settings::Setting* copy = after.peek(setting.name);
    if (!copy || copy->used) reader.settings.skip(setting.name);
  }
  reader.out.gpu = gpu;
  return model;
}

}  // namespace willfit
