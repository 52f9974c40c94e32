// NeMo RL's models/generation.
#include "base/error.h"
#include "base/text.h"
#include "engines/rank_weights.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/nemo_rl/nemo_rl.h"
#include "frameworks/sglang/habits.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/trl/grpo.h"
#include "frameworks/vllm/habits.h"
#include "models/packing.h"

namespace willfit {
namespace {

// The choice of kernels only moves memory within the engine's share.
constexpr std::string_view harmless_in_vllm =
    "vllm_cfg.async_engine vllm_cfg.enable_thinking vllm_cfg.enable_vllm_metrics_logger vllm_cfg.env_vars* "
    "vllm_cfg.expose_http_server vllm_cfg.http_* vllm_cfg.logprobs_mode vllm_cfg.reasoning_parser_plugin "
    "vllm_cfg.skip_tokenizer_init vllm_cfg.use_* vllm_cfg.vllm_metrics_logger_interval vllm_kwargs.attention_backend "
    "vllm_kwargs.compilation_config.backend vllm_kwargs.compilation_config.custom_ops vllm_kwargs.kernel_config.* "
    "vllm_kwargs.mamba_cache_mode vllm_kwargs.moe_backend vllm_kwargs.tokenizer sglang_cfg.*";
constexpr std::string_view harmless_in_sglang =
    "sglang_cfg.allow_auto_truncate sglang_cfg.dp_size sglang_cfg.dtype sglang_cfg.model_path sglang_cfg.random_seed "
    "sglang_cfg.sglang_router_config.* sglang_cfg.sglang_server_config.* sglang_cfg.skip_server_warmup vllm_cfg.* "
    "vllm_kwargs.*";

int64_t read_engine_degree(Reader& reader, const std::string& key) {
  const Architecture& model = reader.job.architecture;
  const int64_t degree = reader.settings.count(key, 1, 1 << 10).value_or(1);
  if (splits_evenly(model, degree)) return degree;
  reader.refuse(reader.settings.named(key),
                text("The model's {} heads cannot be split over {} cards.", model.heads, degree), "Lower it.");
  return 1;
}

// The engine may keep its copy of the weights in FP8, with a scale for each block.
Architecture read_engine_weights(Reader& reader) {
  constexpr WeightFormat blocks{.kind = WeightFormat::Kind::float8,
                                .bits = 8,
                                .group = 128,
                                .rows = 128,
                                .scales = DType::float32,
                                .activation_bits = 8};
  const Named setting = reader.settings.named(nemo_rl_generation + "vllm_cfg.precision");
  Architecture model = reader.job.architecture;
  if (reader.settings.spelling(setting.name) == "fp8")
    model.packing = std::make_shared<Packing>("fp8", setting.where, std::vector<Packing::Rule>{{.format = blocks}});
  return model;
}

Vllm read_nemo_rl_vllm(Reader& reader, const Architecture& model, int64_t length) {
  Settings& settings = reader.settings;
  const std::string own = nemo_rl_generation + "vllm_cfg.";
  const std::string extra = nemo_rl_generation + "vllm_kwargs.";
  Vllm vllm = vllm_defaults(reader.out.stack, reader.out.gpu, model,
                            {.max_model_len = settings.count(own + "max_model_len", 1, most_tokens).value_or(length),
                             .fp8_cache = settings.spelling(own + "kv_cache_dtype").starts_with("fp8"),
                             .eager = settings.flag(own + "enforce_eager").value_or(false),
                             .images = settings.count(extra + "limit_mm_per_prompt.image", 0, 1 << 10),
                             .profiles_media = !settings.flag(extra + "skip_mm_profiling").value_or(false),
                             .caches_prefixes = settings.flag(own + "enable_prefix_caching")});
  reader.out.names.utilization = settings.named(own + "gpu_memory_utilization");
  vllm.utilization = read_share(reader, reader.out.names.utilization, 0.6);
  vllm.sleep_mode = true;
  vllm.tensor_parallel = read_engine_degree(reader, own + "tensor_parallel_size");
  vllm.pipeline_parallel = settings.count(own + "pipeline_parallel_size", 1, 1 << 10).value_or(1);
  const int64_t experts = settings.count(own + "expert_parallel_size", 1, 1 << 10).value_or(1);
  vllm.keeps_experts_whole = experts > 1 && model.experts.count > 0;
  if (vllm.keeps_experts_whole) vllm.expert_replicas = ceil_div(experts, vllm.tensor_parallel);
  vllm.max_sequences = settings.count(extra + "max_num_seqs", 1, most_rows).value_or(vllm.max_sequences);
  vllm.max_batched_tokens =
      settings.count(extra + "max_num_batched_tokens", 1, most_tokens).value_or(vllm.max_batched_tokens);
  vllm.block_tokens = settings.count(extra + "block_size", 1, 1 << 16).value_or(vllm.block_tokens);
  if (settings.flag(extra + "language_model_only").value_or(false)) vllm.loads_towers = false;
  if (settings.spelling(extra + "mamba_ssm_cache_dtype") == "float32") vllm.state_dtype = DType::float32;
  read_engine_graphs(settings, extra + "compilation_config.", "", vllm);
  skip_below(settings, nemo_rl_generation, harmless_in_vllm);
  return vllm;
}

Sglang read_nemo_rl_sglang(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string own = nemo_rl_generation + "sglang_cfg.";
  reader.out.names.utilization = settings.named(own + "mem_fraction_static");
  const bool has_no_pieces = settings.flag(own + "disable_piecewise_cuda_graph").value_or(false);
  const SglangAsked asked{.deployment = {.tensor_parallel = read_engine_degree(reader, own + "tp_size"),
                                         .pipeline_parallel = settings.count(own + "pp_size", 1, 1 << 10).value_or(1),
                                         .keeps_experts_whole = settings.count(own + "ep_size", 1, 1 << 10) > 1,
                                         .sleep_mode = true},
                          .fraction = read_share(reader, reader.out.names.utilization, 0.6),
                          .context_tokens = settings.count(own + "context_length", 1, most_tokens),
                          .most_requests = settings.count(own + "max_running_requests", 1, most_rows),
                          .decode_graphs = !settings.flag(own + "disable_cuda_graph").value_or(false),
                          .prefill_graphs = has_no_pieces ? std::optional(false) : std::nullopt};
  skip_below(settings, nemo_rl_generation, harmless_in_sglang);
  return sglang_defaults(reader.out.stack, reader.out.gpu, reader.job.architecture, asked);
}

}  // namespace

TurnEngine read_nemo_rl_engine(Reader& reader, int64_t length) {
  Settings& settings = reader.settings;
  const Named backend = settings.named(nemo_rl_generation + "backend");
  const std::string name = settings.word(backend.name).value_or("vllm");
  TurnEngine engine{.sleep = TurnEngine::Sleep::offloads_weights, .starts_first = true};
  if (name == "vllm") {
    engine.model = std::make_shared<Architecture>(read_engine_weights(reader));
    engine.vllm = std::make_shared<Vllm>(read_nemo_rl_vllm(reader, *engine.model, length));
  } else if (name == "sglang") {
    const std::string offloads = nemo_rl_generation + "sglang_cfg.sglang_server_config.needs_offload";
    if (settings.flag(offloads) == false) engine.sleep = TurnEngine::Sleep::never;
    engine.sglang = std::make_shared<Sglang>(read_nemo_rl_sglang(reader));
  } else {
    throw NotModelled(text("NeMo RL's generation with {} is not modelled yet", name), backend.where);
  }
  return engine;
}

}  // namespace willfit
