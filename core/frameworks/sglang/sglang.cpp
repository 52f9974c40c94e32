// `python -m sglang.launch_server`, `sglang serve`, their config file, and scripts that call sgl.Engine(...).
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/deployments.h"
#include "frameworks/frameworks.h"
#include "frameworks/sglang/job.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr std::string_view sglang_keys =
    "mem_fraction_static mem-fraction-static chunked_prefill_size chunked-prefill-size max_running_requests "
    "max-running-requests model-path tp-size";

constexpr std::string_view sglang_harmless =
    "admin_api_key allow_auto_truncate api_key base_gpu_id chat_template completion_template decode_log_interval "
    "default_chat_template_kwargs dist_* download_dir enable_cache_report enable_metrics enable_mixed_chunk "
    "enable_p2p_check file_storage_path grammar_backend hicache_io_backend hicache_mem_layout hicache_write_policy "
    "host "
    "load_balance_method lora_backend max_queued_requests model_loader_extra_config nccl_* node_rank port "
    "preferred_sampling_params random_seed reasoning_parser revision sampling_defaults sampling_params.* schedule_* "
    "served_model_name show_time_cost skip_server_warmup sleep_on_idle speculative_eagle_topk stream_* tokenizer_* "
    "tool_* watchdog_timeout";

// argparse also takes the start of a flag. These are the ones that SGLang's own examples use.
constexpr std::array sglang_aliases{
    SettingAlias{"model", "model_path"},
    SettingAlias{"tp", "tp_size"},
    SettingAlias{"tensor_parallel_size", "tp_size"},
    SettingAlias{"pp", "pp_size"},
    SettingAlias{"pipeline_parallel_size", "pp_size"},
    SettingAlias{"dp", "dp_size"},
    SettingAlias{"data_parallel_size", "dp_size"},
    SettingAlias{"attention_data_parallel_size", "attn_dp_size"},
    SettingAlias{"ep", "ep_size"},
    SettingAlias{"expert_parallel_size", "ep_size"},
    SettingAlias{"mem_frac", "mem_fraction_static"},
    SettingAlias{"mem_fraction", "mem_fraction_static"},
    SettingAlias{"context_len", "context_length"},
    SettingAlias{"speculative_algo", "speculative_algorithm"},
    SettingAlias{"speculative_draft", "speculative_draft_model_path"},
    SettingAlias{"speculative_draft_model", "speculative_draft_model_path"},
    SettingAlias{"trust_remote", "trust_remote_code"},
};

bool is_sglang(const Command& command, std::string_view script, const Settings& settings) {
  if (!command.entry.empty() || !command.loader.empty()) return command.entry == "Engine";
  if (!command.program.empty()) {
    return file_name(command.program.front()) == "sglang" || script.starts_with("sglang.") ||
           script == "sglang_router.launch_server" || (!script.empty() && settings.has("mem_fraction_static"));
  }
  return !settings.named(sglang_keys).where.empty();
}

void read_sglang_entry(Reader& reader, const Command& command) {
  const std::vector<std::string>& words = command.program;
  const std::string script = script_of(command);
  if (script.starts_with("sglang.") && script != "sglang.launch_server") {
    throw NotModelled(text("{} is not modelled. sglang.launch_server is", script), "the command");
  }
  if (command.entry.empty() && script.ends_with(".py")) {
    reader.assume(text("{} hands its flags to SGLang's Engine. Its code was not read.", script));
  }
  if (words.empty() || file_name(words.front()) != "sglang") return;
  if (words.size() < 2 || words[1] != "serve") {
    throw NotModelled(text("'{}' is not modelled. 'sglang serve' is", join(words, " ")), "the command");
  }
  if (words.size() > 2 && !reader.settings.has("model_path"))
    reader.settings.add("model_path", words[2], "the command");
}

bool is_set(Settings& settings, std::string_view keys) {
  return settings.flag(settings.named(keys).name).value_or(false);
}

std::optional<double> read_ratio(Settings& settings, std::string_view key) {
  const auto ratio = settings.number(key);
  if (ratio && (*ratio < 1e-3 || *ratio > 1e3)) {
    throw BadInput(text("{} must be a ratio above 0, not {:g}", key, *ratio), settings.named(key).where);
  }
  return ratio;
}

void read_sglang_pools(Settings& settings, SglangAsked& asked) {
  asked.fraction = read_share_of_card(settings, "mem_fraction_static");
  asked.most_tokens = read_readable_count(settings, "max_total_tokens", int64_t{1} << 40);
  asked.most_requests = settings.count("max_running_requests", 1, most_rows);
  asked.page_tokens = settings.count("page_size", 1, 1 << 16).value_or(1);
  asked.window_ratio = read_ratio(settings, "swa_full_tokens_ratio");
  asked.separates_windows = !is_set(settings, "disable_hybrid_swa_memory");
  asked.state_ratio = read_ratio(settings, "mamba_full_memory_ratio");
  asked.state_slots = settings.count("max_mamba_cache_size", 1, most_rows);
  asked.state_dtype = read_engine_dtype(settings, "mamba_ssm_dtype");
  asked.caches_prefixes = !is_set(settings, "disable_radix_cache");
}

// Each rank has a pool of its own on the host. Its size is in gigabytes of 10^9.
void read_host_cache(Settings& settings, SglangAsked& asked) {
  constexpr int64_t gigabyte = 1'000'000'000;
  const double ratio = read_ratio(settings, "hicache_ratio").value_or(2);
  const int64_t size = settings.count("hicache_size", 0, 1 << 20).value_or(0);
  if (!is_set(settings, "enable_hierarchical_cache")) return;
  asked.host_cache_ratio = ratio;
  if (size > 0) asked.host_cache_bytes = size * gigabyte;
}

void read_sglang_steps(Settings& settings, SglangAsked& asked) {
  if (const auto chunk = settings.count("chunked_prefill_size", -1, most_tokens)) {
    asked.chunk_tokens = std::max<int64_t>(*chunk, 0);
  }
  asked.prefill_tokens =
      read_readable_count(settings, "max_prefill_tokens", most_tokens).value_or(asked.prefill_tokens);
  asked.attention_backend = lower(settings.word("attention_backend").value_or(""));
  asked.largest_graph = settings.count(settings.named("cuda_graph_max_bs cuda_graph_max_bs_decode").name, 1, most_rows);
  asked.largest_prefill_graph =
      settings.count(settings.named("piecewise_cuda_graph_max_tokens cuda_graph_max_bs_prefill").name, 1, most_tokens);
  const bool has_none = is_set(settings, "disable_cuda_graph");
  asked.decode_graphs = !is_set(settings, "disable_decode_cuda_graph") && !has_none;
  if (is_set(settings, "enable_piecewise_cuda_graph enforce_piecewise_cuda_graph")) asked.prefill_graphs = true;
  if (is_set(settings, "disable_piecewise_cuda_graph disable_prefill_cuda_graph") || has_none)
    asked.prefill_graphs = false;
}

// Adapters have their own ranks, and their files are not read.
void read_sglang_adapters(Reader& reader, Deployment& deployment) {
  constexpr int64_t usual_rank = 16;
  constexpr int64_t usual_slots = 8;
  Settings& settings = reader.settings;
  const auto rank = settings.count("max_lora_rank", 1, 1 << 16);
  deployment.lora_slots = settings.count("max_loras_per_batch", 1, 1 << 16).value_or(usual_slots);
  const bool has_paths = !settings.spelling("lora_paths").empty();
  if (!is_set(settings, "enable_lora") && !has_paths) return;
  deployment.lora_rank = rank.value_or(usual_rank);
  settings.skip("lora_target_modules");
  reader.assume(text("Adapters are on every linear layer, with rank {}.{}", deployment.lora_rank,
                     rank ? "" : " For another, set max_lora_rank."));
}

// EAGLE without a draft of its own runs the checkpoint's layers for multi-token prediction.
Draft read_sglang_draft(Reader& reader) {
  using enum Draft::Kind;
  constexpr std::string_view path = "speculative_draft_model_path";
  Settings& settings = reader.settings;
  const Architecture& target = reader.job.architecture;
  const std::string algorithm = lower(settings.word("speculative_algorithm").value_or(""));
  if (algorithm.empty()) return {};
  if (!has_word("eagle eagle3 nextn standalone ngram", algorithm)) {
    throw NotModelled(
        text("speculation by '{}' is not modelled. These are: EAGLE, EAGLE3, NEXTN, STANDALONE, NGRAM", algorithm),
        settings.named("speculative_algorithm").where);
  }
  Draft::Kind kind = target.draft_layers > 0 || !settings.has(path) ? own_layers : eagle;
  if (algorithm == "eagle3") kind = eagle3;
  if (algorithm == "standalone") kind = model;
  if (algorithm == "ngram") kind = lookup;
  settings.skip(path);
  settings.skip("speculative_num_steps");
  const int64_t usual = target.type == "llama" && kind != model ? 8 : 4;  // auto_choose_speculative_params
  const int64_t tokens = settings.count("speculative_num_draft_tokens", 1, most_guesses).value_or(usual);
  return read_draft(reader, kind, kind > own_layers ? path : "speculative_algorithm", tokens);
}

// With data-parallel attention the replicas are cut from the tensor-parallel ranks. Otherwise each has its own.
void place_sglang_workers(Reader& reader, SglangJob& job) {
  Settings& settings = reader.settings;
  Deployment& deployment = job.asked.deployment;
  const int64_t ranks = settings.count("tp_size", 1, most_engine_ranks).value_or(1);
  int64_t replicas = settings.count("dp_size", 1, most_engine_ranks).value_or(1);
  deployment.tensor_parallel = ranks;
  deployment.pipeline_parallel = settings.count("pp_size", 1, most_engine_ranks).value_or(1);
  int64_t groups = settings.count("attn_dp_size", 1, most_engine_ranks).value_or(1);
  if (is_set(settings, "enable_dp_attention") && groups == 1) groups = std::exchange(replicas, 1);
  if (ranks % groups != 0) {
    const Named setting = settings.named("attn_dp_size dp_size");
    reader.refuse(setting, text("With data-parallel attention, {} must divide tp_size.", setting.name),
                  "Make them equal.");
  } else if (groups > 1) {
    deployment.tensor_parallel = ranks / groups;
    deployment.expert_replicas = groups;
    deployment.replicas_share_mlps = true;
  }
  const bool spreads_experts = settings.count("ep_size", 1, most_engine_ranks) > 1;
  deployment.keeps_experts_whole =
      (is_set(settings, "enable_ep_moe") || spreads_experts) && reader.job.architecture.experts.count > 0;
  check_split(reader, job.names.tensor_parallel, deployment.tensor_parallel, "pp_size");

  Reading& out = reader.out;
  const int64_t nodes = reader.request.nodes.value_or(settings.count("nnodes", 1, most_engine_ranks).value_or(1));
  job.cards = std::ssize(out.cards) * nodes / replicas;
  job.card = place_workers(reader, "SGLang", ranks * deployment.pipeline_parallel * replicas, nodes,
                           settings.named("tp_size pp_size dp_size"));
  out.gpu = with_sglang_collectives(job.card, deployment);
  out.nccl_bytes = from_gib(out.gpu.context.usual) - from_gib(job.card.context.usual);
}

void read_sglang_requests(Reader& reader, SglangJob& job) {
  Settings& settings = reader.settings;
  job.asked.context_tokens = read_readable_count(settings, "context_length", most_tokens);
  job.sampling.longest_prompt = reader.request.longest_row;
  job.sampling.prompt_logprobs = settings.number("sampling_params.logprob_start_len").value_or(-1) >= 0;
  job.request_tokens = reader.request.longest_row ? reader.request.longest_row : job.asked.context_tokens;
  const Sglang engine = job.engine(reader.out);
  if (!job.request_tokens) {
    reader.assume(
        text("SGLang starts with a pool of any size. It fits if that holds {} tokens, one step of a prompt. "
             "For longer requests, add --longest-row or set {}.",
             with_commas(std::min(engine.step_tokens, engine.context_tokens)), job.names.context.name));
  }
  if (!engine.most_requests) {
    reader.assume(text("Up to {} requests decode at once, as many as its graphs are for. For more, set {}.",
                       engine.usual_batch, job.names.requests.name));
  }
  if (engine.takes_images) reader.assume("Requests have no images. A finding says if one could stop the server.");
  if (engine.pipeline_parallel > 1) reader.assume("The last pipeline stage, which samples, is the fullest.");
}

SglangJob::Names sglang_names(const Reader& reader) {
  const Settings& settings = reader.settings;
  return {.cache_dtype = settings.named("kv_cache_dtype"),
          .chunk = settings.named("chunked_prefill_size"),
          .context = settings.named("context_length"),
          .fraction = settings.named("mem_fraction_static"),
          .no_graphs = settings.named("disable_cuda_graph"),
          .requests = settings.named("max_running_requests"),
          .tensor_parallel = settings.named("tp_size")};
}

void read_sglang(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  unify_spellings(settings, sglang_aliases);
  read_sglang_entry(reader, command);
  reader.refuse_methods("disaggregation_mode is_embedding torchao_config");
  reader.read_model("model_path", "json_model_override_args");
  reader.stop_if_missing();

  SglangJob job{.knows_requests = !command.entry.empty(), .names = sglang_names(reader)};
  Deployment& deployment = job.asked.deployment;
  job.asked.dtype = read_engine_dtype(settings, "dtype");
  deployment.bitsandbytes_4bit = read_engine_quantization(reader);
  deployment.fp8_cache = read_fp8_cache(reader);
  deployment.offloaded_bytes = read_host_gib(settings, "cpu_offload_gb").value_or(0);
  deployment.sleep_mode = is_set(settings, "enable_memory_saver");
  job.asked.multimodal = is_set(settings, "enable_multimodal");
  deployment.draft = read_sglang_draft(reader);
  read_sglang_adapters(reader, deployment);
  read_sglang_pools(settings, job.asked);
  read_host_cache(settings, job.asked);
  read_sglang_steps(settings, job.asked);
  place_sglang_workers(reader, job);
  read_sglang_requests(reader, job);
  read_cuda_setup(reader, trainer_habits(reader.out.stack, reader.job.architecture.type));
  if (reader.variable("SGLANG_ENABLE_POST_CAPTURE_KV_SIZING").value_or("0") != "0") {
    reader.out.unmodelled.emplace_back("SGLANG_ENABLE_POST_CAPTURE_KV_SIZING");
  }
  reader.out.names.dtype = settings.named("hicache_size hicache_ratio enable_hierarchical_cache cpu_offload_gb");
  reader.out.server = make_sglang_server(job);
}

}  // namespace

const Framework sglang{.name = "sglang", .harmless = sglang_harmless, .recognises = is_sglang, .read = read_sglang};

}  // namespace willfit
