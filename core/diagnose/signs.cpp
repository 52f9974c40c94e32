#include "diagnose/signs.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "diagnose/phrase_finder.h"

namespace willfit {
namespace {

using enum Symptom;

struct Wording {
  Symptom symptom;
  std::string_view phrases;
  std::string_view near = {};  // one of these must stand close by
};

// A bare "out of memory" is not among them: healthy programs warn of it. Where two meet in a line, the upper wins.
constexpr auto wordings = std::to_array<Wording>({
    // Triton's limit is on a kernel's on-chip memory.
    {other_limit,
     "out of resource: shared memory|out of resource: tensor memory|too many resources requested for launch|"
     "Disk quota exceeded|Too many open files|can't start new thread|DUE TO TIME LIMIT|DUE TO PREEMPTION|"
     "PytorchStreamWriter failed writing|low on resource: ephemeral-storage|"
     "thread: Resource temporarily unavailable|pthread_create failed|Thread creation failed|shm_open failed : "
     "Permission denied"},
    // torch/csrc/DataLoader.cpp, MapAllocator.cpp, NCCL's shmutils.cc, Ray's plasma store.
    {shared_memory_full,
     "killed by signal: Bus error|Unexpected bus error encountered|out of shared memory|insufficient shared memory|"
     "unable to write to file </torch_|unable to allocate shared memory|Error while creating shared memory segment|"
     "failed to extend /dev/shm|Bus error (core dumped)|Fatal Python error: Bus error|Signal 7 (SIGBUS)|signal SIGBUS|"
     "Signals.SIGBUS|Caught signal 7|exitcode: -7)|return code = -7|ObjectStoreFullError|"
     "object store size exceeds /dev/shm|Not enough space in /dev/shm"},
    {shared_memory_full, "No space left on device|posix_fallocate failed",
     "/dev/shm|</"
     "torch_|sem_open|synchronize.py|SemLock|shared_memory|shmopen|shm_open|_share_f|shm.cc|shm.h|shmutils|nccl-shm|"
     "NCCL WARN|shared memory"},
    {other_limit, "No space left on device"},
    {worker_killed, "is killed by signal: Killed"},
    {duplicate_gpu, "Duplicate GPU detected|Multiple Ranks are using the same GPU"},
    // The kernel, Slurm, PBS, LSF, Kubernetes, Docker, systemd, earlyoom, Ray and notebooks.
    {host_killed,
     "invoked oom-killer|Out of memory: Kill|oom-kill:constraint|oom-kill event|oom_kill event|cgroup out-of-memory "
     "handler|"
     "Exceeded job memory limit|Exceeded step memory limit|OUT_OF_ME+|job killed: mem|TERM_MEMLIMIT|"
     "\"OOMKilled\": true|OOMKilled=true|low on resource: memory|result 'oom-kill'|killed by the OOM killer|"
     "node running low on memory|killed due to memory pressure|RayOutOfMemoryError|after using all available RAM|"
     "tried to allocate more memory than is available|Memory cgroup out of memory|"
     "exceeded its memory limit|exceeded memory limit|OutOfMemoryError: Container killed"},
    {host_killed, ": Out Of Memory", "srun: error"},
    {host_killed, "OUT_OF_MEMORY", "State: OUT_OF|0:125|Failed, Run time"},
    {host_killed, "OOMKilled", "Reason|Exit Code|STATUS|RESTARTS|137"},
    // c10/core/impl/alloc_cpu.cpp, NumPy, Arrow, Rust, Windows, Ollama.
    {host_refused,
     "DefaultCPUAllocator: can't allocate|DefaultCPUAllocator: not enough memory|Cannot allocate memory|std::bad_alloc|"
     "ArrayMemoryError|ArrowMemoryError|for an array with shape|paging file is too small|requires more system memory|"
     "Failed to CUDA host alloc|cudaHostAlloc failed|can't allocate memory: you tried|runtime: out of memory"},
    {host_refused, "memory allocation of", "bytes failed"},
    // vLLM: v1/core/kv_cache_utils.py and worker/worker.py. SGLang: model_runner.py and schedule_batch.py.
    {pool_too_small,
     "No available memory for the cache blocks|tokens that can be stored in KV cache|than the available KV cache "
     "memory|"
     "Not enough memory. Please try to increase|Not enough memory to handle|Prefill out of memory|Decode out of memory|"
     "Insufficient VRAM for model and cache|Insufficient VRAM in split|leave no GPU memory for the KV cache|"
     "exceeds available Mamba cache blocks|state cache is too small to serve"},
    {card_not_free,
     "less than desired GPU memory utilization|Error in memory profiling|CUDA-capable devices are busy|"
     "is/are busy or unavailable|Error: The memory capacity is unbalanced"},
    {wake_refused, "cumem_allocator.cpp|torch_memory_saver", "out of memory"},
    // transformers' quantisers, Accelerate, vLLM.
    {weights_too_large,
     "Some modules are dispatched on the CPU or the disk|trying to offload the whole model to the disk|"
     "The current `device_map` had weights offloaded to the disk|We need an `offload_dir` to dispatch"},
    // ggml-cuda.cu, ggml-alloc.c, ggml-backend.cpp, the Vulkan and Metal back ends.
    {buffer_refused,
     "cudaMalloc failed: out of memory|ErrorOutOfDeviceMemory|failed to allocate buffer, size|"
     "failed to allocate buffer for kv cache|failed to allocate compute buffers|"
     "failed to allocate compute pp buffers|kIOGPUCommandBufferCallbackErrorOutOfMemory|"
     "insufficient memory (attempted to allocate|memory layout cannot be allocated|"
     "you may not have enough available memory|failed for self-attention cache"},
    {buffer_refused, "buffer of size", "failed to allocate"},
    {buffer_refused, "error loading model", "unable to allocate|failed to allocate"},
    {buffer_refused, "error: out of memory", "ggml|llama runner"},
    // c10's caching allocators for CUDA, HIP and XPU, its cudaMallocAsync back end, MPSAllocator.mm, XLA and CuPy.
    {allocator_refused,
     "out of memory. Tried to allocate|CUDA out of memory|HIP out of memory|XPU out of memory|NPU out of memory|"
     "MPS backend out of memory|Error: Allocation on device|would exceed allowed memory|Invalid buffer size:|"
     "Out of memory while trying to allocate|Out of memory allocating|OOM when allocating tensor"},
    {allocator_refused, "Tried to allocate", "total capac|is free|already allocated"},
    {driver_refused,
     "CUDA error: out of memory|HIP error: out of memory|driver error: out of memory|[CUDA]: out of memory|"
     "cuda runtime error (2)|CUDA error 2 at|CUDA failure "
     "2:|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|hipErrorOutOfMemory|"
     "'out of memory'|Error out of memory at line|Failed to CUDA calloc|Error 2: out of memory|"
     "CUBLAS_STATUS_ALLOC_FAILED|CUDNN_STATUS_ALLOC_FAILED|CUSOLVER_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED|"
     "HIPBLAS_STATUS_ALLOC_FAILED|DEVICE_ALLOCATION_FAILED|UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY|"
     "NVML_SUCCESS == r INTERNAL ASSERT|OutOfMemoryError:"},
    {device_fault,
     "device-side assert triggered|illegal memory access|illegal instruction was encountered|"
     "CUDA error: misaligned address|unspecified launch failure|uncorrectable ECC error|"
     "no kernel image is available|Memory access fault by GPU|has fallen off the bus"},
    {device_fault, "Assertion `", "thread: ["},
    {library_failed,
     "CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR|"
     "Unable to find a valid cuDNN algorithm|unable to find an engine to execute|"
     "CUSOLVER_STATUS_INTERNAL_ERROR"},
    // torchrun, DeepSpeed's launcher, subprocess, multiprocessing, MPI, Docker and Go.
    {killed,
     "exitcode: -9|return code = -9|died with <Signals.SIGKILL|terminated with signal SIGKILL|Signal 9 (SIGKILL)|"
     "on signal 9|exit code -9|exit code: -9|exit code 137|exit code: 137|exited with code 137|exit status 137|"
     "Exited (137)|signal: killed|status=9/KILL|was sent SIGKILL|SIGKILL(-9)|exited with code -9"},
    {crashed,
     "Segmentation fault|Signal 11 (SIGSEGV)|signal SIGSEGV|exitcode: -11|Illegal instruction (core|"
     "Floating point exception|terminate called after throwing|Unhandled exception:|Aborted (core dumped)|panicked "
     "at|error loading model|GGML_ASSERT("},
    {timed_out,
     "caught collective operation timeout|Timed out waiting|Socket Timeout|wait timeout after|"
     "watchdog got stuck|DistStoreError"},
    {echo,
     "ChildFailedError|CalledProcessError|ProcessExitedException|ProcessRaisedException|SignalException|"
     "Connection reset by peer|Connection closed by peer|remote process exited|ncclRemoteError|"
     "NCCL communicator was aborted|unhandled cuda error|unhandled system error|BrokenPipeError|EOFError|"
     "exited unexpectedly|Engine core initialization failed|Engine process failed to start|EngineDeadError|"
     "WorkerProc initialization failed|ActorDiedError|RayActorError|WorkerCrashedError|BrokenProcessPool|"
     "subprocesses has abruptly died|failed (exitcode:|exits with return code|Signal 15 (SIGTERM)|"
     "runner process has terminated|Worker exit type:|worker died or was killed|Kernel died|kernel appears to have "
     "died|Kernel crashed"},
});

template <typename Visit>
void each_phrase(Visit visit) {
  for (const Wording& wording : wordings) {
    for (const std::string& phrase : split(wording.phrases, "|")) visit(wording, phrase);
  }
}

// For squeezed text.
struct SignFinder {
  std::vector<const Wording*> rows;  // of each phrase
  PhraseFinder finder{collect(rows)};

  static std::vector<std::string> collect(std::vector<const Wording*>& rows) {
    std::vector<std::string> phrases;
    each_phrase([&](const Wording& wording, const std::string& phrase) {
      phrases.push_back(squeeze(phrase));
      rows.push_back(&wording);
    });
    return phrases;
  }
};

int group_of(Symptom symptom) { return static_cast<int>(std::max(symptom, other_limit)); }

// What shells and Python say in a word, with no phrase to look for.
std::optional<Symptom> symptom_of_line(std::string_view body) {
  body = trim(body);
  const std::string_view name = exception_in(body);
  if (name == "MemoryError") return host_refused;
  if (name.ends_with("OutOfMemoryError")) return driver_refused;
  if (!name.empty()) return crashed;
  const bool by_shell = body.starts_with("Killed  ") || body == "Killed: 9" || body.starts_with("zsh: killed") ||
                        (holds_any(body, " Killed ") && holds_any(body, ": line |sh: |]+ "));
  if (by_shell || body.ends_with("Killed") || body == "^C Killed") return killed;
  return body.ends_with("Bus error") ? std::optional(shared_memory_full) : std::nullopt;
}

// Colab shows a killed command as if the user had interrupted it.
bool is_colabs_kill(const Log& log, size_t line) {
  const Log::Line& own = log.lines()[line];
  return own.body().ends_with("^C") &&
         log.from(own.offset - std::min<size_t>(own.offset, 200), 400).has("Loading checkpoint shards") &&
         !log.from(own.offset, 5000).has("KeyboardInterrupt|Traceback");
}

// Programs warn of failures that have not happened.
bool is_hypothetical(const Log& log, size_t offset) {
  const Log::Line& line = log.lines()[log.line_at(offset)];
  if (!exception_in(line.body()).empty() || log.from(offset, 60).has("Tried to allocate")) return false;
  return log.before(offset, std::min<size_t>(offset - line.offset, 40))
      .has("avoid|prevent|if you|may cause|might cause|can cause|lead to|in case of|risk of|result in");
}

bool is_confirmed(const Log& log, const Wording& wording, size_t offset) {
  if (is_hypothetical(log, offset)) return false;
  constexpr size_t reach = 250;
  const Passage around = log.from(offset - std::min(offset, reach), 2 * reach);
  if (wording.symptom == host_killed && log.from(offset, 20).has("OOMKilled\": false|OOMKilled=false")) return false;
  return wording.near.empty() || around.has(wording.near);
}

int64_t count_echoes(const std::vector<Sign>& signs, const Sign& first) {
  return std::ranges::count_if(signs, [&](const Sign& sign) {
    return sign.symptom == echo || (sign.symptom == timed_out && first.symptom != timed_out);
  });
}

// Whether a sign is a fuller report of the same event.
bool says_more(const Log& log, const Sign& sign, const Sign& first) {
  constexpr size_t same_event = 40;  // lines
  if (first.symptom == host_killed) return sign.symptom == worker_killed;
  if (sign.line <= first.line || sign.line - first.line >= same_event) return false;
  if (first.symptom == driver_refused) return sign.symptom == allocator_refused || sign.symptom == buffer_refused;
  const auto has_size = [&](const Sign& one) { return log.from(one.offset, 60).has("Tried to allocate"); };
  return first.symptom == allocator_refused && sign.symptom == allocator_refused && !has_size(first) && has_size(sign);
}

// The message up to its first figures. Those that follow are quoted as evidence.
std::string message_at(const Log& log, const Sign& sign) {
  constexpr size_t longest = 200;
  const Log::Line& line = log.lines()[sign.line];
  std::string_view body = line.body();
  size_t place = 0;
  for (size_t left = sign.offset - line.offset; left > 0 && place < body.size(); ++place)
    left -= body[place] == ' ' ? 0 : 1;
  // Behind a progress bar, or in a line without end.
  const size_t bar = body.substr(0, place).rfind("/it]");
  size_t start = bar != npos && place - bar > 16 ? bar + 4 : 0;
  if (place - start > longest * 3 / 4) start = place - longest / 2;
  body = trim(body.substr(start));
  if (const size_t tried = body.find("Tried to allocate"); tried != npos) {
    body = body.substr(0, std::min(body.find(" (GPU", tried), body.find(" GPU ", tried)));
  }
  if (body.size() <= longest) return std::string(body);
  return std::string(body.substr(0, std::min(body.rfind(' ', longest), longest))) + " ...";
}

}  // namespace

std::vector<std::string> sign_phrases() {
  std::vector<std::string> phrases;
  each_phrase([&](const Wording&, const std::string& phrase) { phrases.push_back(phrase); });
  return phrases;
}

std::vector<Sign> find_signs(const Log& log) {
  constexpr int most_of_a_phrase = 200;
  static const SignFinder table;

  // A line has one sign at most.
  std::vector<const Wording*> best(log.lines().size());
  std::vector<size_t> offsets(log.lines().size());
  std::vector<int> counts(table.rows.size());
  for (const PhraseFinder::Hit hit : table.finder.find(log.whole().text())) {
    const size_t line = log.line_at(hit.at);
    const Wording* wording = table.rows[hit.phrase];
    if ((best[line] && best[line] <= wording) || ++counts[hit.phrase] > most_of_a_phrase) continue;
    if (!is_confirmed(log, *wording, hit.at) || is_quoted_source(log, line)) continue;
    best[line] = wording;
    offsets[line] = hit.at;
  }
  std::vector<Sign> signs;
  for (size_t line = 0; line < best.size(); ++line) {
    if (best[line]) {
      signs.push_back({best[line]->symptom, line, offsets[line]});
    } else if (const auto symptom =
                   is_colabs_kill(log, line) ? std::optional(killed) : symptom_of_line(log.lines()[line].body())) {
      // A shell writes its word behind whatever the job had written.
      const Log::Line& own = log.lines()[line];
      const bool is_last = *symptom == killed || *symptom == shared_memory_full;
      signs.push_back({*symptom, line, own.offset + (is_last ? squeeze(own.body()).size() - 1 : 0)});
    }
  }
  return signs;
}

std::optional<LoggedFailure> first_failure(const Log& log, const std::vector<Sign>& signs) {
  if (signs.empty()) return std::nullopt;
  // A launcher whose child raised kills the others.
  const bool child_raised = log.whole().has("failed (exitcode: 1)|exits with return code = 1");
  const auto weight = [&](const Sign& sign) {
    return group_of(sign.symptom == killed && child_raised ? echo : sign.symptom);
  };
  Sign first = *std::ranges::min_element(signs, {}, weight);

  for (const Sign& sign : signs) {
    if (says_more(log, sign, first)) first = sign;
  }

  constexpr int64_t most_tried = 16;
  LoggedFailure failure{.sign = first, .traceback = traceback_before(log, first.line)};
  failure.echoes = count_echoes(signs, first);
  for (const Sign& sign : signs) {
    if (sign.symptom != first.symptom || sign.line <= first.line) continue;
    if (++failure.repeats > most_tried || failure.traceback.size() > 1) continue;
    // A message is often printed before its traceback too.
    if (Traceback frames = traceback_before(log, sign.line); frames.size() > failure.traceback.size()) {
      failure.traceback = std::move(frames);
      if (first.symptom == crashed || !log.from(first.offset, 200).has("Tried to allocate")) failure.sign = sign;
      if (first.symptom == device_fault) failure.sign = first;
    }
  }
  if (failure.traceback.empty() && first.symptom < crashed) failure.traceback = traces_near(log, failure.sign.line);
  failure.message = message_at(log, failure.sign);
  return failure;
}

}  // namespace willfit
