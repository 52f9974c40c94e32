// NeMo RL's models/automodel/setup.py and models/megatron/setup.py.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/nemo_rl/nemo_rl.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr std::string_view harmless_in_megatron =
    "empty_unused_memory_level force_reconvert_from_hf freeze_moe_router linear_ce_fusion_chunk_size moe_enable_deepep "
    "moe_per_layer_logging moe_permute_fusion moe_router_bias_update_rate moe_router_load_balancing_type "
    "moe_shared_expert_overlap mtp_detach_heads mtp_loss_scaling_factor pipeline_dtype recompute_* scheduler.* "
    "train_iters "
    "converter_type env_vars.* optimizer.adam_* optimizer.bf16 optimizer.clip_grad optimizer.fp16 optimizer.lr "
    "optimizer.min_lr "
    "optimizer.optimizer_offload_fraction optimizer.params_dtype optimizer.sgd_momentum optimizer.weight_decay "
    "distributed_data_parallel_config.average_in_collective "
    "distributed_data_parallel_config.data_parallel_sharding_strategy "
    "distributed_data_parallel_config.overlap_param_gather fp8_cfg.* peft.*";

DType read_policy_dtype(Settings& settings) {
  const std::string name = settings.choice("policy.precision", "bfloat16 float16 float32").value_or("bfloat16");
  return name == "bfloat16" ? DType::bfloat16 : name == "float16" ? DType::float16 : DType::float32;
}

void read_megatron_policy(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string own = "policy.megatron_cfg.";
  const DType dtype = read_policy_dtype(settings);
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
  use_megatron(reader, options);
  reader.out.names.checkpointing = settings.named(own + "activation_checkpointing");
  reader.out.asks_for_checkpointing = recomputes;
  skip_below(settings, own, harmless_in_megatron);
  skip_below(settings, "policy.", "dtensor_cfg.* optimizer.*");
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

void read_dtensor_policy(Reader& reader) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const std::string own = "policy.dtensor_cfg.";
  for (const char* name : {"tensor_parallel_size", "context_parallel_size", "expert_parallel_size"}) {
    if (settings.count(own + name, 1, 1 << 16) > 1) {
      throw NotModelled(text("{}{} above 1 is not modelled yet. FSDP2 alone and Megatron are", own, name),
                        settings.named(own + name).where);
    }
  }
  TrainerHabits library = trainer_habits(reader.out.stack, job.architecture.type);
  library.attention = "flash_attention_2";
  job.code = library.code;
  read_attention(reader, library);
  read_cuda_setup(reader, library);
  read_dtensor_lora(reader, library, own + "lora_cfg.");
  job.loading.place = Loading::Place::first_rank;
  job.autocast = read_policy_dtype(settings);
  reader.out.names.checkpointing = settings.named(own + "activation_checkpointing");
  job.checkpoints_inside_layers = reader.out.asks_for_checkpointing =
      settings.flag(own + "activation_checkpointing").value_or(false);

  Fsdp fsdp = library.fsdp;
  fsdp.version = 2;
  fsdp.compute_dtype = job.autocast;
  fsdp.reduces_in_float = fsdp.reduces_every_micro_batch = true;
  fsdp.offloads = settings.flag(own + "cpu_offload").value_or(false);
  fsdp.saves_whole = false;
  fsdp.group =
      std::max<int64_t>(job.parallelism.ranks / settings.count(own + "dp_replicate_size", 1, 1 << 16).value_or(1), 1);
  job.parallelism.kind = fsdp;

  const Named optimizer = settings.named("policy.optimizer.name");
  if (const std::string name = settings.word(optimizer.name).value_or("torch.optim.AdamW");
      name != "torch.optim.AdamW") {
    throw NotModelled(text("the optimizer {} is not modelled yet", name), optimizer.where);
  }
  if (settings.flag("policy.optimizer.kwargs.foreach") == false) job.optimizer.kind = OptimizerKind::adamw_loop;
  if (settings.flag("policy.optimizer.kwargs.fused").value_or(false)) job.optimizer.kind = OptimizerKind::adamw_fused;
  skip_below(settings, "policy.",
             "megatron_cfg.* optimizer.kwargs.* dtensor_cfg._v2 dtensor_cfg.enabled dtensor_cfg.env_vars.* "
             "dtensor_cfg.sequence_parallel");
}

}  // namespace

void read_nemo_rl_policy(Reader& reader) {
  reader.read_model("policy.model_name", "policy.hf_config_overrides");
  reader.stop_if_missing();
  note_packed_checkpoint(reader);
  reader.settings.flag("policy.megatron_cfg.enabled").value_or(false) ? read_megatron_policy(reader)
                                                                      : read_dtensor_policy(reader);
  reader.job.policy = PolicyHead{.widens = true, .takes_log_softmax = true};
}

}  // namespace willfit
