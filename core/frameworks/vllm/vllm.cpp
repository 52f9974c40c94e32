// `vllm serve`, its Python module, `trl vllm-serve`, and scripts that call LLM(...).
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/deployments.h"
#include "frameworks/frameworks.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/version_rule.h"
#include "frameworks/vllm/server.h"
#include "frameworks/vllm/settings.h"

namespace willfit {
namespace {

constexpr std::string_view own_keys =
    "gpu_memory_utilization gpu-memory-utilization max_model_len max-model-len tensor-parallel-size max_num_seqs "
    "max-num-seqs enforce_eager enforce-eager";
constexpr std::string_view training_keys =
    "learning_rate per_device_train_batch_size num_train_epochs max_steps num_generations lora_r";

constexpr std::string_view harmless =
    "O1 O2 O3 allow_* allowed_* api_* async_scheduling chat_template* default_chat_template_kwargs "
    "disable_log_* disable_uvicorn_* disable_fastapi_docs disable_frontend_multiprocessing "
    "distributed_executor_backend "
    "download_dir enable_auto_tool_choice enable_log_* enable_prompt_tokens_details "
    "enable_reasoning enable_request_id_headers generation_config guided_decoding_backend headless hf_token host "
    "input_file lora_modules mm_processor_kwargs.min_pixels master_* max_log_len node_rank output_file "
    "override_generation_config* port "
    "reasoning_parser response_role revision root_path sampling_params.* speculative_config.prompt_lookup_* "
    "scheduling_policy served_model_name ssl_* "
    "structured_outputs_config* tokenizer* tool_* use_tqdm* uvicorn_* worker_use_ray";

// TRL's script builds an LLM of its own, until it hands over to `vllm serve`.
struct TrlHabits {
  bool runs_server = false;
};
constexpr std::array trl_rules{
    VersionRule<TrlHabits>{"trl", {1, 11}, [](TrlHabits& h) { h.runs_server = true; }},
};
constexpr double trl_utilization = 0.9;

std::string word_at(const Command& command, size_t index) {
  return index < command.program.size() ? file_name(command.program[index]) : std::string();
}

bool is_trls(const Command& command) { return word_at(command, 0) == "trl" && word_at(command, 1) == "vllm-serve"; }

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  if (!command.entry.empty() || !command.loader.empty()) return command.entry == "LLM";
  if (word_at(command, 0) == "vllm" || is_trls(command) || script.starts_with("vllm.entrypoints")) return true;
  const bool may_be = command.program.empty() || !script.empty();
  return may_be && !settings.named(own_keys).where.empty() && settings.named(training_keys).where.empty();
}

void read_entry(Reader& reader, const Command& command, VllmJob& job) {
  const std::string script = script_of(command);
  const bool is_own_script = !script.empty() && !script.starts_with("vllm.entrypoints");
  job.knows_requests = !command.entry.empty();
  job.is_command_line = !job.knows_requests;
  job.asked.as_server = !job.knows_requests && !is_own_script;
  if (is_own_script && !job.knows_requests) {
    reader.assume(text("{} hands its flags to vLLM's LLM class. Its code was not read.", script));
  }
  if (is_trls(command)) {
    TrlHabits habits;
    apply_rules<TrlHabits>(trl_rules, reader.out.stack, "", habits);
    job.asked.as_server = habits.runs_server;
    job.knows_requests = true;
    job.sampling.logprobs = true;
    job.utilization = job.utilization.value_or(trl_utilization);
  }
  if (word_at(command, 0) != "vllm") return;
  if (word_at(command, 1) != "serve") {
    throw NotModelled(text("'vllm {}' is not modelled. 'vllm serve' is", word_at(command, 1)), "the command");
  }
  if (command.program.size() > 2 && reader.settings.named("model").where != "--set") {
    reader.settings.add("model", command.program[2], "the command");
  }
}

VllmJob::Names names_in(const Settings& settings) {
  return {.batched_tokens = settings.named("max_num_batched_tokens"),
          .cache_dtype = settings.named("kv_cache_dtype"),
          .chunking = settings.named("enable_chunked_prefill"),
          .eager = settings.named("enforce_eager"),
          .length = settings.named("max_model_len"),
          .pool_bytes = settings.named("kv_cache_memory_bytes num_gpu_blocks_override"),
          .sequences = settings.named("max_num_seqs"),
          .tensor_parallel = settings.named("tensor_parallel_size"),
          .utilization = settings.named("gpu_memory_utilization")};
}

// Replicas are alike, and the fullest card stands for all. Those of a mixture share its experts.
void place_vllm_workers(Reader& reader, VllmJob& job) {
  Reading& out = reader.out;
  Settings& settings = reader.settings;
  const int64_t replicas = settings.count("data_parallel_size", 1, most_engine_ranks).value_or(1);
  if (reader.job.architecture.experts.count > 0) job.expert_replicas = replicas;
  const int64_t nodes = reader.request.nodes.value_or(settings.count("nnodes", 1, most_engine_ranks).value_or(1));
  job.cards = std::ssize(out.cards) * nodes / replicas;
  job.card = place_workers(reader, "vLLM", job.tensor_parallel * job.pipeline_parallel * replicas, nodes,
                           settings.named("tensor_parallel_size pipeline_parallel_size data_parallel_size"));
  out.gpu = job.card_with_nccl(out.stack);
  out.nccl_bytes = from_gib(out.gpu.context.usual) - from_gib(job.card.context.usual);
}

void state_assumptions(Reader& reader, const VllmJob& job) {
  const Architecture& model = reader.job.architecture;
  if (!job.knows_requests) {
    reader.assume("No request asks for prompt_logprobs. If one may, add --set sampling_params.prompt_logprobs=1.");
  }
  if (job.pipeline_parallel > 1) reader.assume("The last pipeline stage, which samples, is the fullest.");
  if (const int64_t tokens = job.engine(reader.out).media_tokens;
      tokens > 0 && job.asked.profiles_media && model.vision && model.vision->tokens == 0) {
    reader.assume(
        text("vLLM profiles the largest input that it takes, {} tokens of images or video. "
             "limit_mm_per_prompt and mm_processor_kwargs' max_pixels lower that.",
             with_commas(tokens)));
  }
  if (model.experts.count > 0 && job.asked.lora_rank > 0) reader.out.unmodelled.emplace_back("LoRA slots of experts");
}

void read(Reader& reader, const Command& command) {
  unify_vllm_spellings(reader.settings);
  VllmJob job{.names = names_in(reader.settings)};
  read_vllm_arguments(reader, job);
  read_entry(reader, command, job);
  read_vllm_model(reader, job);
  reader.stop_if_missing();
  place_vllm_workers(reader, job);
  read_cuda_setup(reader, trainer_habits(reader.out.stack, reader.job.architecture.type));
  check_vllm_settings(reader, job);
  state_assumptions(reader, job);
  reader.out.names.dtype = reader.settings.named("swap_space cpu_offload_gb");
  reader.out.server = make_vllm_server(job, is_trls(command) ? "trl vllm" : "vllm");
}

}  // namespace

const Framework vllm{.name = "vllm", .harmless = harmless, .recognises = recognises, .read = read};

}  // namespace willfit
