#include <algorithm>

#include "base/text.h"
#include "diagnose/rules.h"

namespace willfit {
namespace {

using enum Cause;

// Sentences, with `|` between them. Where an engine has none of its own, those for PyTorch hold.
struct Remedy {
  Cause cause;
  std::string_view pytorch;
  std::string_view vllm = {};
  std::string_view sglang = {};
  std::string_view llama_cpp = {};
  std::string_view ollama = {};
};

constexpr auto remedies = std::to_array<Remedy>({
    {weights,
     "Load in bfloat16 and not float32, or in 4 bits (load_in_4bit). A smaller batch will not help.|"
     "With several cards, split the weights: device_map=\"auto\" to generate, ZeRO-3 or FSDP to train.",
     "Take a quantised checkpoint, or raise --tensor-parallel-size. A shorter context will not help.",
     "Take a quantised checkpoint, or raise --tp. A shorter context will not help.",
     "Offload fewer layers (-ngl), keep experts on the CPU (--n-cpu-moe), or take a smaller quantisation.",
     "Lower num_gpu, or take a smaller quantisation."},
    {optimizer,
     "Use an optimizer with less state (adamw_8bit, Adafactor), or train adapters. A smaller batch helps little.|"
     "With several cards, shard the state with ZeRO-2 or FSDP. With one, offload it."},
    {activations,
     "Lower the batch size and raise the accumulation, turn gradient checkpointing on, or cap the length.|"
     "If nothing is trained, run under torch.no_grad().",
     "Lower --max-num-batched-tokens. With images, lower --limit-mm-per-prompt or max_pixels.",
     "Lower --chunked-prefill-size or --mem-fraction-static.",
     "Turn on FlashAttention (-fa), or lower -ub, -c or -ngl.",
     "Set OLLAMA_FLASH_ATTENTION=1, or lower num_batch, num_ctx or num_gpu."},
    {attention,
     "Use flash_attention_2, or sdpa without a custom mask.|Cap the length of a row, or the pixels of an image."},
    {logits,
     "Use a loss that never makes all logits (use_liger_kernel, Cut Cross Entropy), or lower the batch or the length.|"
     "Gradient checkpointing and sharding do not shrink logits.",
     "Lower --max-num-seqs or --gpu-memory-utilization, and avoid prompt_logprobs on long prompts.",
     "Lower --mem-fraction-static, and avoid log-probabilities of long prompts."},
    {kv_cache, "Generate fewer rows at once or fewer tokens. Beside a trainer, lower the engine's share of the card.",
     "If the cache is too small, lower --max-model-len or raise --gpu-memory-utilization. If it leaves too little "
     "for the rest, lower that share or --max-num-seqs, or use --enforce-eager.",
     "If the pool is too small, raise --mem-fraction-static. If it leaves too little, lower that or "
     "--cuda-graph-max-bs.",
     "Lower -c, or quantise the cache with -ctk q8_0 -ctv q8_0 -fa on.",
     "Lower num_ctx or OLLAMA_NUM_PARALLEL, or set OLLAMA_KV_CACHE_TYPE=q8_0."},
    {gather,
     "To save, write shards (SHARDED_STATE_DICT), or gather to the CPU (offload_to_cpu, rank0_only).|"
     "In training, wrap each layer by itself, and lower the bucket sizes and stage3_max_live_parameters."},
    {eval_accumulation,
     "Reduce the logits first with preprocess_logits_for_metrics, or set eval_accumulation_steps to 1.|"
     "If the loss is enough, drop compute_metrics. A smaller evaluation batch will not help."},
    {fragmentation, "Pad rows to a few fixed lengths, so that freed blocks fit the next batch."},
    {other_process, "Stop the other program, or choose a free card with CUDA_VISIBLE_DEVICES."},
    {placement,
     "Start no more ranks than there are cards, and call torch.cuda.set_device(local_rank) before anything uses CUDA.|"
     "Load with map_location=\"cpu\", and under a launcher do not use device_map=\"auto\" or nn.DataParallel."},
    {leak,
     "Look for tensors kept across steps: a loss summed without .item(), outputs in a list, a model not released."},
    {host_load,
     "Ask for more RAM (--mem, the container's limit). Each rank loads its own copy unless told otherwise.|"
     "Load in the checkpoint's dtype straight to the card (dtype=\"auto\", device_map), or on one rank only "
     "(fsdp_cpu_ram_efficient_loading, zero3_init_flag).",
     "", "", "Take a smaller quantisation, leave mmap on, or add RAM.",
     "Take a smaller model or quantisation, lower num_ctx, or add RAM."},
    {host_offload,
     "Offloaded Adam takes about 16 bytes of RAM for each trained parameter. Offload less, train adapters, or add "
     "RAM."},
    {host_dataloader,
     "Lower num_workers and prefetch_factor: each worker of each rank may hold a copy of the data set."},
    {host,
     "Raise the RAM of the job or its container. Settings that save GPU memory will not help, and offloading makes it "
     "worse."},
    {shared_memory,
     "Enlarge /dev/shm: docker run --shm-size=16g or --ipc=host, or in Kubernetes an emptyDir with medium: Memory.|"
     "Failing that, lower num_workers, or set NCCL_SHM_DISABLE=1 if the message is NCCL's."},
});

void add_remedy(Diagnosis& diagnosis) {
  const auto remedy = std::ranges::find(remedies, diagnosis.cause, &Remedy::cause);
  // A finding of the job, or a rule that has seen the particulars, has said it better.
  if (remedy == remedies.end() || !diagnosis.leading.empty()) return;
  if ((diagnosis.cause == kv_cache || diagnosis.cause == host_offload) && !diagnosis.advice.empty()) return;
  const std::array by_program{remedy->pytorch, remedy->vllm, remedy->sglang, remedy->llama_cpp, remedy->ollama};
  const std::string_view own = by_program[static_cast<size_t>(diagnosis.program)];
  const std::vector<std::string> sentences = split(own.empty() ? remedy->pytorch : own, "|");
  auto& advice = diagnosis.advice;
  // What only might get past this one request stays last.
  const auto place =
      std::ranges::find_if(advice, [](const std::string& line) { return line.starts_with("PYTORCH_CUDA"); });
  advice.insert(place, sentences.begin(), sentences.end());
}

bool is_open(const Diagnosis& diagnosis, std::initializer_list<Cause> causes) {
  return std::ranges::any_of(causes, [&](Cause cause) {
    return diagnosis.cause == cause || (!diagnosis.settled && std::ranges::count(diagnosis.alternatives, cause) > 0);
  });
}

struct Switch {
  std::string_view sign;  // of the framework, in its log
  std::string_view command;
};

constexpr auto trainer_switches = std::to_array<Switch>({
    {"deepspeed/runtime|DeepSpeed info|Max_MA",
     "\"memory_breakdown\": true  # in DeepSpeed's config: memory before and after each pass"},
    {"megatron/", "--record-memory-history --memory-snapshot-path oom.pickle  # Megatron-LM's flags"},
    {"transformers/trainer.py",
     "--skip_memory_metrics false --max_steps 3  # with a batch that fits: the Trainer's memory by stage"},
});

void add_card_commands(const Log& log, Diagnosis& diagnosis) {
  constexpr std::array switches{"", "export VLLM_LOGGING_LEVEL=DEBUG  # then run again, for its account of memory",
                                "export PYTHONFAULTHANDLER=1  # and start SGLang with --log-level debug",
                                "--verbose  # llama.cpp's flag, for each buffer's size",
                                "OLLAMA_DEBUG=1 ollama serve 2>&1 | tee ollama.log"};
  auto& commands = diagnosis.collect_next;
  if (diagnosis.program != Program::pytorch) {
    commands.emplace_back(switches[static_cast<size_t>(diagnosis.program)]);
    return;
  }
  for (const Switch& own : trainer_switches) {
    if (log.whole().has(own.sign)) commands.emplace_back(own.command);
  }
  commands.emplace_back("torch.cuda.memory._record_memory_history()  # at the top of the script");
  commands.emplace_back(
      "torch.cuda.memory._dump_snapshot(\"oom.pickle\")  # in a finally: block, then: willfit why oom.pickle");
}

}  // namespace

void advise(const Log& log, bool has_job, Diagnosis& diagnosis) {
  if (diagnosis.cause == unknown && diagnosis.limit == Limit::gpu) {
    diagnosis.allow(
        {activations, weights, diagnosis.program == Program::pytorch ? optimizer : kv_cache, logits, attention});
  }
  add_remedy(diagnosis);
  auto& commands = diagnosis.collect_next;
  const bool is_silent = diagnosis.message.empty() && diagnosis.limit == Limit::none;
  if (is_silent) {
    commands.emplace_back("YOUR_COMMAND 2>&1 | tee run.log  # errors go to standard error");
  }
  if (!has_job && diagnosis.snapshots.empty() && (diagnosis.limit == Limit::gpu || diagnosis.limit == Limit::host) &&
      diagnosis.cause != other_process) {
    commands.emplace_back(
        "willfit why LOG JOB.yaml --gpus CARDS  # or -- LAUNCH COMMAND: what fills memory, and what would fit");
  }
  if (is_open(diagnosis, {other_process, placement})) {
    commands.emplace_back("nvidia-smi --query-compute-apps=gpu_uuid,pid,process_name,used_memory --format=csv");
  }
  if (is_open(diagnosis, {shared_memory})) commands.emplace_back("df -h /dev/shm");
  if (diagnosis.settled && diagnosis.cause != host) return;
  if (is_open(diagnosis, {host, host_load, host_offload, host_dataloader}) || diagnosis.limit == Limit::host ||
      is_silent) {
    commands.emplace_back(
        "sudo dmesg -T | grep -iE 'oom|killed process'  # under Slurm: sacct -j JOB -o State,MaxRSS,ReqMem");
  }
  if (diagnosis.limit == Limit::host)
    commands.emplace_back("willfit watch --record run.rec -- COMMAND  # then: willfit why run.rec");
  if (diagnosis.limit == Limit::gpu && diagnosis.snapshots.empty()) add_card_commands(log, diagnosis);
}

}  // namespace willfit
