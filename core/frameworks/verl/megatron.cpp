// verl's workers/engine/megatron, and workers/megatron_workers.py before it.
#include "frameworks/megatron/megatron.h"

#include "base/error.h"
#include "base/text.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/verl/verl.h"

namespace willfit {
namespace {

constexpr std::string_view degree_names =
    "tensor_model_parallel_size pipeline_model_parallel_size virtual_pipeline_model_parallel_size "
    "context_parallel_size "
    "expert_model_parallel_size expert_tensor_parallel_size sequence_parallel";
constexpr std::string_view harmless_in_backend =
    "dist_* grad_offload seed use_dist_checkpointing use_mbridge vanilla_mbridge";
constexpr std::string_view harmless_in_layers =
    "deallocate_pipeline_outputs moe_aux_loss_coeff moe_enable_deepep moe_permute_fusion moe_router_bias_update_rate "
    "moe_router_enable_expert_bias moe_router_load_balancing_type moe_shared_expert_overlap moe_z_loss_coeff "
    "persist_layer_norm "
    "use_flash_attn";

void read_bridge_lora(Reader& reader, const std::string& prefix, megatron::Options& options) {
  Settings& settings = reader.settings;
  reader.out.names.lora = settings.named(prefix + "rank");
  const megatron::Adapters adapters{.rank = settings.count(prefix + "rank", 0, 1 << 16).value_or(0),
                                    .dropout = settings.number(prefix + "dropout") > 0,
                                    .targets = settings.words(prefix + "target_modules"),
                                    .shared_by_experts = true};
  skip_below(settings, prefix, "adapter_path alpha dropout_position lora_A_init_method lora_B_init_method");
  if (adapters.rank == 0) return;
  options.adapters = adapters;
  reader.job.lora = Lora{.rank = adapters.rank};
}

megatron::Options read_actor_layout(Reader& reader, const VerlKeys& keys) {
  Settings& settings = reader.settings;
  const std::string optimizer = (keys.own == "data." ? "" : keys.own) + "optim.";
  const bool is_float16 = has_word("float16 fp16", settings.spelling(keys.backend + "dtype"));
  read_below(settings, keys.backend + "override_transformer_config.",
             "recompute_granularity recompute_method recompute_num_layers");
  read_below(settings, keys.backend + "override_ddp_config.", "");
  read_below(settings, optimizer + "override_optimizer_config.", "");
  read_below(settings, keys.backend, degree_names);
  read_below(settings, optimizer, "");
  for (const char* key : {is_float16 ? "fp16" : "bf16", "sequence_parallel", "use_distributed_optimizer",
                          "grad_reduce_in_fp32", "bias_activation_fusion", "bias_dropout_fusion", "moe_grouped_gemm"}) {
    settings.set_default(key, true);
  }
  settings.set_default("attention_backend", "flash");
  settings.set_default("moe_token_dispatcher_type", "alltoall");
  megatron::Options options = read_megatron_from_hub(reader);
  read_bridge_lora(reader, keys.model + "lora.", options);
  settings.skip(optimizer + "override_optimizer_config.overlap_cpu_optimizer_d2h_h2d");
  return options;
}

// A process has one layout, so the other roles keep the actor's.
void follow_actor(Reader& reader, const VerlKeys& keys, bool trains) {
  Settings& settings = reader.settings;
  for (const std::string& name : split(degree_names, " ")) {
    const std::string own = settings.spelling(keys.backend + name);
    if (own.empty() || own == settings.spelling(name) || (own == "1" && !settings.has(name))) continue;
    reader.assume(text("{}{} is taken as the actor's, since the roles share one layout.", keys.backend, name));
  }
  megatron::Options options = *reader.job.megatron;
  options.adapters.reset();
  if (trains) {
    const bool recomputes =
        settings.spelling(keys.backend + "override_transformer_config.recompute_granularity") == "full";
    options.recompute = {
        .layers = recomputes ? megatron::Recompute::Layers::uniform : megatron::Recompute::Layers::none, .count = 1};
  }
  skip_below(settings, keys.backend,
             trains ? "override_transformer_config.recompute_*" : "override_transformer_config.* dtype");
  reader.job.megatron = std::make_shared<megatron::Options>(options);
  reader.job.lora.reset();
}

}  // namespace

void read_verl_megatron(Reader& reader, const VerlKeys& keys, const Architecture& actors, Role& role) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const bool trains = role.kind == Role::Kind::actor || role.kind == Role::Kind::critic;
  if (role.kind == Role::Kind::actor) {
    use_megatron(reader, read_actor_layout(reader, keys));
  } else {
    if (job.architecture.layers != actors.layers || job.architecture.hidden != actors.hidden) {
      throw NotModelled(
          text("under Megatron, a {} of other shapes than the actor's is not modelled yet", name_of(role.kind)),
          settings.named(keys.model + "path").where);
    }
    follow_actor(reader, keys, trains);
  }
  job.rows.packed = settings.flag(keys.backend + "use_remove_padding").value_or(true);
  const bool is_fused = settings.flag(keys.model + "use_fused_kernels").value_or(false) && job.rows.packed;
  job.policy = PolicyHead{.kind = is_fused ? PolicyHead::Kind::kernel : PolicyHead::Kind::whole_logits};

  Reading::RoleNames& names = names_of(reader, role.kind);
  names.parks_weights = settings.named(keys.backend + "param_offload");
  if (trains) names.parks_optimizer = settings.named(keys.backend + "optimizer_offload");
  role.parks_weights = settings.flag(keys.backend + "param_offload").value_or(false);
  role.parks_optimizer = settings.flag(keys.backend + "optimizer_offload").value_or(false);
  skip_below(settings, keys.backend, harmless_in_backend);
  skip_below(settings, keys.backend + "override_transformer_config.", harmless_in_layers);
  skip_below(settings, keys.model, "enable_gradient_checkpointing fused_kernel_options.* use_remove_padding");
  skip_below(settings, keys.own, "use_torch_compile");
}

}  // namespace willfit
