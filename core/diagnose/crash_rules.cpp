// Failures that are not a lack of memory, and the settings that are known to cause them.
#include <algorithm>

#include "base/text.h"
#include "diagnose/rules.h"
#include "estimate/finding_pages.h"

namespace willfit {
namespace {

using enum Cause;

struct KnownCrash {
  std::string_view phrases;
  std::string_view finding;
  std::string_view setting;  // its usual name. Empty where only the job can show that this is the crash
  std::string_view release = {};
};

constexpr auto known_crashes = std::to_array<KnownCrash>({
    {"Model must be a PeftModelForCausalLM", "lora-kernels-refused", "lora_mlp_kernel"},
    {"'functools.partial' object has no attribute '__self__'", "offload-checkpointing-crash", "gradient_checkpointing",
     " It takes Axolotl before 0.9.0 with transformers 4.51 or later."},
    {"device-side assert|index out of bounds", "fused-loss-without-labels", ""},
    {"device-side assert|srcIndex < srcSelectDimSize|must match the size of tensor", "rows-past-positions", ""},
    {"Attempting to unscale FP16 gradients", "float16-gradients", "fp16"},
    {"FlashAttention only support", "flash-attention-unusable", "attn_implementation"},
    {"cannot perform fine-tuning on purely quantized models", "frozen-quantized-model", "load_in_4bit"},
    {"DeepSpeed config values that mismatch", "deepspeed-mismatch", "deepspeed"},
    {"for DeepSpeedZeroConfig", "deepspeed-unknown-key", "deepspeed"},
    {"Cannot flatten integer dtype tensors", "fsdp-packed-weights", "bnb_4bit_quant_storage"},
    {"Recomputed values for the following tensors have different metadata", "qlora-zero3-checkpointing", ""},
    {"divisible by the number of generations|divisible by num_generations", "broken-groups", "num_generations"},
    {"invalid device ordinal", "too-many-ranks", "nproc_per_node"},
});

struct Fault {
  std::string_view phrases;
  std::string_view evidence;
  std::string_view advice;
};

constexpr auto faults = std::to_array<Fault>({
    {"srcSelectDimSize|indexSelect|vectorized_gather_kernel",
     "A kernel looked up a row past the end of a table, mostly a token or a position.",
     "Compare the largest token id with the embedding's rows, and the longest row with the model's positions."},
    {"n_classes", "A label is not one of the loss's classes.",
     "Check the labels: each is -100, or below the vocabulary's size."},
    {"index out of bounds", "A gather or an index went past the end of a dimension.",
     "Check that the labels are below the last dimension of what the loss takes for logits."},
    {"probability tensor contains", "Sampling met NaN or infinity.",
     "Use bfloat16 or float32 where the model overflows float16."},
    {"no kernel image", "This build has no code for the card.", "Install a build for the card's compute capability."},
    {"ECC error|fallen off the bus", "The card itself reports a fault.",
     "Move to another card, and see `nvidia-smi -q -d ECC`."},
    {"illegal memory access|Memory access fault|misaligned address",
     "A kernel read outside its tensor. That is a fault in the kernel, also where a tensor passes 2^31 elements.",
     "Upgrade or turn off fused kernels, one at a time."},
    {"out of resource:|too many resources",
     "A kernel wants more of the chip's own registers or shared memory than this card has. That is neither its RAM nor "
     "/dev/shm.",
     "Use smaller blocks or fewer stages, or another attention back end. A smaller batch will not help."},
    {"No space left|quota exceeded|failed writing|ephemeral-storage", "A disk is full.",
     "Free space where the checkpoints, HF_HOME and TMPDIR are."},
    {"Too many open files", "The process ran out of file descriptors.",
     "Raise `ulimit -n`, or use fewer data workers."},
    {"Resource temporarily unavailable|start new thread|pthread_create|Thread creation",
     "The process may start no more threads.",
     "Raise `ulimit -u` or the container's limit on processes, or lower OMP_NUM_THREADS and the number of workers."},
    {"shm_open failed", "/dev/shm cannot be written to. It is not full.", "Give /dev/shm its usual mode, 1777."},
    {"TIME LIMIT|PREEMPTION", "The scheduler ended the job.", "Ask for more time, or resume from a checkpoint."},
});

}  // namespace

void explain_crash(const Clues& clues, Diagnosis& diagnosis) {
  if (clues.symptom() == Symptom::echo) {
    diagnosis.evidence.emplace_back(
        "This line only reports that another process ended. That one's last words are not here.");
    diagnosis.allow({host, not_memory});
    if (clues.around().has("DataLoader worker")) {
      diagnosis.alternatives = {host_dataloader, shared_memory, not_memory};
    } else if (clues.around().has("unhandled system error")) {
      diagnosis.evidence.back() = "A system call of NCCL failed. In a container that is often a full /dev/shm.";
      diagnosis.alternatives = {shared_memory, not_memory};
    } else if (clues.around().has("unhandled cuda error")) {
      diagnosis.evidence.back() = "A CUDA call of NCCL failed. NCCL_DEBUG shows whether that was for lack of memory.";
      diagnosis.alternatives = {not_memory, gather, other_process};
    }
    diagnosis.collect_next.emplace_back(
        "export PYTHONFAULTHANDLER=1 NCCL_DEBUG=WARN  # run again, and keep every rank's log");
    return;
  }
  diagnosis.settle(not_memory);
  if (clues.symptom() == Symptom::timed_out) {
    diagnosis.settled = false;
    diagnosis.evidence.emplace_back(
        "A rank waited for one that hung, fell behind or died. Nothing here speaks of memory.");
    diagnosis.allow({host});
    diagnosis.advice.emplace_back("Look for an earlier error in the other ranks' and nodes' logs.");
    diagnosis.collect_next.emplace_back("export TORCH_DISTRIBUTED_DEBUG=DETAIL NCCL_DEBUG=WARN  # then run again");
    return;
  }
  const Passage near = clues.around(200, 300);
  if (const auto fault = std::ranges::find_if(faults, [&](const Fault& row) { return near.has(row.phrases); });
      fault != faults.end()) {
    diagnosis.evidence.emplace_back(fault->evidence);
    diagnosis.advice.emplace_back(fault->advice);
  }
  if (clues.symptom() == Symptom::device_fault) {
    diagnosis.evidence.emplace_back(
        "Every later CUDA call fails too, some with an allocation's status, wherever it is.");
    diagnosis.collect_next.emplace_back(
        "export CUDA_LAUNCH_BLOCKING=1  # then run again: the traceback ends at the true line");
  } else if (clues.symptom() == Symptom::crashed) {
    const Traceback& frames = clues.failure.traceback;
    diagnosis.evidence.push_back(
        frames.empty() ? "No line of the log reports a lack of memory."
                       : text("It was raised at {}, and no line reports a lack of memory.", frames.back().place()));
    if (near.has("Segmentation fault|SIGSEGV|exitcode: -11")) {
      diagnosis.settled = false;
      diagnosis.allow({host, shared_memory});
      diagnosis.collect_next.emplace_back("export PYTHONFAULTHANDLER=1  # then run again, for a traceback");
    }
  }
}

void tie_crash_to_setting(const Clues& clues, const std::vector<Finding>& of_job, Diagnosis& diagnosis) {
  const Passage near = clues.around(200, 600);
  for (const KnownCrash& crash : known_crashes) {
    if (!near.has(crash.phrases)) continue;
    Finding finding;
    if (const auto own = std::ranges::find(of_job, crash.finding, &Finding::code); own != of_job.end()) {
      finding = *own;
    } else if (!crash.setting.empty()) {
      const FindingPage page = finding_page(crash.finding);
      finding = {page.code,
                 Severity::error,
                 {{std::string(crash.setting)}},
                 text("{}{}", page.what, crash.release),
                 std::string(page.fix)};
    } else {
      continue;
    }
    finding.severity = Severity::error;
    std::erase_if(diagnosis.findings, [&](const Finding& other) { return other.code == finding.code; });
    diagnosis.advice = {finding.fix};
    diagnosis.leading = finding.code;
    diagnosis.findings.insert(diagnosis.findings.begin(), std::move(finding));
    return;
  }
}

}  // namespace willfit
