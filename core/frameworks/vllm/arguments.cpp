#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/deployments.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/vllm/settings.h"

namespace willfit {
namespace {

using Alias = SettingAlias;

constexpr std::array aliases{
    Alias{"tp", "tensor_parallel_size"},
    Alias{"pp", "pipeline_parallel_size"},
    Alias{"dp", "data_parallel_size"},
    Alias{"ep", "enable_expert_parallel"},
    Alias{"q", "quantization"},
    Alias{"n", "nnodes"},
    Alias{"cc", "compilation_config"},
    Alias{"sc", "speculative_config"},
    Alias{"model_tag", "model"},
    Alias{"kv_cache_memory", "kv_cache_memory_bytes"},
    Alias{"device_memory_utilization", "gpu_memory_utilization"},
};

constexpr std::array spans{
    SettingSpan{"enable_sleep_mode", "vllm", {0, 7}, today},
    SettingSpan{"kv_cache_memory_bytes", "vllm", {0, 10, 2}, today},
    SettingSpan{"swap_space", "vllm", {}, {0, 18}},
    SettingSpan{"enable_extensible_kv_cache", "vllm", {0, 34}, today},
};

std::optional<bool> read_switch(Reader& reader, const std::string& variable) {
  const auto written = reader.variable(variable);
  if (!written) return std::nullopt;
  if (!has_word("0 1", *written)) {
    throw BadInput(text("{} must be 0 or 1, not '{}'", variable, *written),
                   reader.settings.named("env." + variable).where);
  }
  return *written == "1";
}

void read_cache(Settings& settings, VllmJob& job) {
  job.utilization = read_share_of_card(settings, "gpu_memory_utilization");
  job.asked.caches_prefixes = settings.flag("enable_prefix_caching");
  job.state_dtype = read_engine_dtype(settings, "mamba_ssm_cache_dtype");
  if (const auto both = read_engine_dtype(settings, "mamba_cache_dtype"); !job.state_dtype) job.state_dtype = both;
  job.asked.pool_bytes = read_readable_count(settings, "kv_cache_memory_bytes", GiB << 20);
  job.asked.extensible_cache = settings.flag("enable_extensible_kv_cache");
  job.blocks = settings.count("num_gpu_blocks_override", 1, int64_t{1} << 30);
  if (job.blocks) job.asked.extensible_cache = false;
  job.block_tokens = settings.count("block_size", 1, 1 << 16);
  job.groups_window_layers = !settings.flag("disable_hybrid_kv_cache_manager").value_or(false);
  job.swap_bytes = read_host_gib(settings, "swap_space");
}

void read_graphs(Settings& settings, VllmJob& job) {
  const auto in_either = [&](std::string_view key) {
    return settings.named(text("{0} compilation_config.{0}", key)).name;
  };
  const std::string mode = settings.loose_choice("compilation_config.cudagraph_mode",
                                                 "NONE PIECEWISE FULL FULL_DECODE_ONLY FULL_AND_PIECEWISE");
  job.asked.eager = settings.flag("enforce_eager").value_or(false) || settings.flag("O0").value_or(false) ||
                    settings.count("optimization_level", 0, 3) == 0;
  if (!mode.empty()) {
    job.piecewise_graphs = mode.ends_with("piecewise") || mode == "full";  // as many as those, and whole
    job.whole_graphs = mode.starts_with("full_");
  }
  job.largest_graph = settings.count(in_either("max_cudagraph_capture_size"), 1, most_tokens);
  job.listed_graphs = std::ssize(split(settings.spelling(in_either("cudagraph_capture_sizes")), ",[]"));
}

void read_media(Settings& settings, VllmAsked& asked) {
  // Older releases take "image=2,video=0".
  const Named limits = settings.named("limit_mm_per_prompt");
  for (const std::string& entry : split(settings.spelling(limits.name), ",")) {
    const auto sides = split(entry, "=");
    if (sides.size() != 2) throw BadInput(text("{} must be JSON, or as in image=2,video=0", limits.name), limits.where);
    settings.add("limit_mm_per_prompt." + sides[0], sides[1], limits.where);
  }
  const bool only_text = settings.flag("language_model_only").value_or(false);
  const auto limit = [&](std::string_view kind) {
    const Named setting = settings.named(text("limit_mm_per_prompt.{0} limit_mm_per_prompt.{0}.count", kind));
    const auto count = settings.count(setting.name, 0, most_rows);
    return only_text ? std::optional<int64_t>(0) : count;
  };
  asked.images = limit("image");
  asked.videos = limit("video") != 0;
  limit("audio");
  asked.max_pixels = settings.count(
      settings.named("mm_processor_kwargs.max_pixels mm_processor_kwargs.size.longest_edge").name, 1, int64_t{1} << 32);
  asked.profiles_media = !settings.flag("skip_mm_profiling").value_or(false);
}

void read_sampling(Reader& reader, VllmJob& job) {
  Settings& settings = reader.settings;
  const auto differs = [&](std::string_view name, double usual) {
    return settings.number(text("sampling_params.{}", name)).value_or(usual) != usual;
  };
  const std::array penalties{differs("presence_penalty", 0), differs("frequency_penalty", 0),
                             differs("repetition_penalty", 1)};
  job.sampling.penalties = std::ranges::count(penalties, true) > 0;
  job.sampling.logprobs = settings.number("sampling_params.logprobs").has_value();
  job.sampling.prompt_logprobs = settings.number("sampling_params.prompt_logprobs").has_value();
  job.sampling.longest_prompt = reader.request.longest_row;
  job.knows_requests = job.knows_requests || job.sampling.prompt_logprobs;
}

}  // namespace

void unify_vllm_spellings(Settings& settings) { unify_spellings(settings, aliases); }

void read_vllm_arguments(Reader& reader, VllmJob& job) {
  Settings& settings = reader.settings;
  reader.drop_unknown(spans);
  reader.refuse_methods("kv_transfer_config");
  job.dtype = read_engine_dtype(settings, "dtype");
  read_cache(settings, job);
  read_graphs(settings, job);
  read_media(settings, job.asked);
  read_sampling(reader, job);

  job.batched_tokens = read_readable_count(settings, "max_num_batched_tokens", most_tokens);
  job.sequences = settings.count("max_num_seqs", 1, most_rows);
  job.asked.chunks_prompts = settings.flag("enable_chunked_prefill");
  job.doubles_batches = settings.choice("performance_mode", "balanced interactivity throughput") == "throughput";
  job.tensor_parallel = settings.count("tensor_parallel_size", 1, most_engine_ranks).value_or(1);
  job.pipeline_parallel = settings.count("pipeline_parallel_size", 1, most_engine_ranks).value_or(1);
  job.expert_parallel = settings.flag("enable_expert_parallel").value_or(false);
  job.sleep_mode = settings.flag("enable_sleep_mode").value_or(false);
  job.offloaded_bytes = read_host_gib(settings, "cpu_offload_gb").value_or(0);
  const int64_t rank = settings.count("max_lora_rank", 1, 1 << 16).value_or(16);
  job.lora_slots = settings.count("max_loras", 1, 1 << 16).value_or(1);
  if (settings.flag("enable_lora").value_or(false)) job.asked.lora_rank = rank;

  job.asked.v1_engine = read_switch(reader, "VLLM_USE_V1");
  job.asked.v2_runner = read_switch(reader, "VLLM_USE_V2_MODEL_RUNNER");
  job.asked.flashinfer_sampler = read_switch(reader, "VLLM_USE_FLASHINFER_SAMPLER");
  job.asked.estimates_graphs = read_switch(reader, "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS");
}

}  // namespace willfit
