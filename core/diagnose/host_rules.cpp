// The host's RAM and /dev/shm. A process that is killed leaves no traceback, so what the log said last must do.
#include <algorithm>

#include "base/text.h"
#include "diagnose/rules.h"

namespace willfit {
namespace {

using enum Cause;

constexpr std::string_view loading_words =
    "Loading checkpoint shards|Loading weights|loading weights file|Loading safetensors|Loading pt checkpoint|"
    "Starting to load model|load_tensors|Load weight begin|Loading model|Downloading shards|Loading the model|Loading "
    "a checkpoint|Loading checkpoint from";
constexpr std::string_view running_words =
    "Running training|'loss':|loss=|loss:|train_loss|Epoch 0|Epoch 1|Epoch:|elapsed time per iteration|global_step|"
    "Starting training|Starting trainer|startup complete|trainable params|server is listening|Model loading took";
constexpr std::string_view offload_words =
    "cpu_adam|CPUAdam|Adam Optimizer #|offload_optimizer=DeepSpeedZeroOffload|offload_param=DeepSpeedZeroOffload|"
    "\"device\": \"cpu\"|'device': 'cpu'|CPU Offload: True|offload_params': True|optimizer_offload': True|"
    "param_offload': True|cpu_offload=True|fsdp_offload_params: true";
constexpr std::string_view partition_words =
    "creating fp16 partitions|creating fp32 partitions|initializing optimizer states|ZeRoOffload initialize";
constexpr std::string_view data_words =
    "Running tokenizer|Generating train split|Tokenizing|Map (num_proc|Map:|Converting format of dataset|"
    "Building dataloader|building GPT datasets|Packing train";

void say_who(const Clues& clues, Diagnosis& diagnosis) {
  const Passage near = clues.around(300, 3000);
  auto& evidence = diagnosis.evidence;
  if (clues.symptom() == Symptom::killed) {
    evidence.emplace_back(
        "The process got SIGKILL. A full card raises an exception; the kernel sends this signal when RAM or a "
        "container's limit runs out. A user or a scheduler can send it too.");
    diagnosis.allow({not_memory});
  } else if (clues.symptom() == Symptom::host_refused) {
    evidence.emplace_back("The host refused an allocation.");
    const auto size =
        near.size_after("tried to allocate|Unable to allocate|unable to mmap|allocation of|system memory (");
    if (size) diagnosis.failed_bytes = size->bytes;
  } else {
    evidence.emplace_back("The process was stopped for the RAM that it or its job used.");
  }
  if (const auto resident = near.size_after("anon-rss:")) {
    evidence.push_back(text("It held {} by then.", format_bytes(resident->bytes)));
  }
  if (const auto used = near.size_after("was running was")) {
    const auto total = near.after("was running was").size_after("/");
    if (total)
      evidence.push_back(text("The node used {} of {}.", format_bytes(used->bytes), format_bytes(total->bytes)));
  }
}

void read_stack_on_host(const Clues& clues, Diagnosis& diagnosis) {
  if (clues.stack_has("utils/data/|<__getitem__>|collate") || clues.around(300, 300).has("pt_data_worker")) {
    diagnosis.suspect(host_dataloader);
  } else if (clues.stack_has("offload|cpu_adam|pin_memory") || clues.stack.cause == optimizer) {
    diagnosis.suspect(host_offload);
  } else if (clues.stack.phase == Phase::load || clues.stack_has("safe_open|torch.load(") ||
             clues.around().has("requires more system memory|unable to mmap|os error 1455")) {
    diagnosis.suspect(host_load);
    diagnosis.phase = Phase::load;
  } else if (clues.stack.by_op && clues.symptom() == Symptom::host_refused) {
    diagnosis.suspect(host);
    diagnosis.allow({clues.stack.cause});
  }
  if (diagnosis.cause == unknown) return;
  diagnosis.settled = clues.symptom() == Symptom::host_refused;
  if (!clues.failure.traceback.empty()) {
    diagnosis.evidence.push_back(text("The stack ends at {}.", clues.failure.traceback.back().place()));
  }
}

void read_last_activity(const Clues& clues, Diagnosis& diagnosis) {
  const Passage earlier = clues.earlier();
  const size_t loading = earlier.last(loading_words);
  const size_t running = earlier.last(running_words);
  const size_t offload = earlier.last(offload_words);
  const size_t partition = earlier.last(partition_words);
  const size_t data = earlier.last(data_words);
  const size_t last = std::max({loading, running, offload, partition, data});
  const bool card_is_empty = partition > 0 && earlier.has("MA 0.0 GB");
  if (last > 0 && last == loading) {
    diagnosis.suspect(host_load);
    diagnosis.phase = Phase::load;
    diagnosis.evidence.emplace_back("The last thing that the log shows is the loading of the model.");
    if (offload > 0) diagnosis.allow({host_offload});
  } else if ((offload > 0 || card_is_empty) && last != data) {
    diagnosis.suspect(host_offload);
    diagnosis.evidence.emplace_back(offload > 0 ? "The log shows that state is offloaded to the host."
                                                : "DeepSpeed was making its partitions, and none was on the card.");
    if (last == running) diagnosis.allow({host_dataloader, leak});
  } else {
    diagnosis.suspect(host);
    if (last > 0 && last == data) diagnosis.evidence.emplace_back("The data set was being prepared.");
    if (running == 0 && data == 0) diagnosis.allow({host_load});
    diagnosis.allow({host_dataloader, host_offload, leak});
  }
}

}  // namespace

void explain_host(const Clues& clues, Diagnosis& diagnosis) {
  if (clues.symptom() == Symptom::shared_memory_full) {
    diagnosis.limit = Limit::shm;
    diagnosis.settle(shared_memory);
    if (clues.around().has("shared memory|shm|</torch_|SemLock|ObjectStore")) {
      diagnosis.evidence.emplace_back("Workers and ranks pass data through /dev/shm, which Docker limits to 64 MiB.");
      return;
    }
    diagnosis.settled = false;
    diagnosis.evidence.emplace_back(
        "A bus error is a mapped page with no room behind it: mostly /dev/shm, or a cut file.");
    diagnosis.allow({not_memory});
    return;
  }
  diagnosis.limit = Limit::host;
  if (clues.symptom() == Symptom::worker_killed) {
    diagnosis.settle(host_dataloader);
    diagnosis.evidence.emplace_back(
        "A data worker got SIGKILL, which the kernel sends when RAM runs out. A full /dev/shm would be a bus error.");
  } else {
    read_stack_on_host(clues, diagnosis);
    if (diagnosis.cause == unknown) read_last_activity(clues, diagnosis);
    const auto later = std::exchange(diagnosis.evidence, {});
    say_who(clues, diagnosis);
    diagnosis.evidence.insert(diagnosis.evidence.end(), later.begin(), later.end());
    if (clues.symptom() != Symptom::killed && diagnosis.cause == host) diagnosis.settled = true;
  }
  read_deepspeed_prints(clues, diagnosis);
  for (const Growth& growth : clues.growth) {
    if (!growth.on_host || diagnosis.cause == host_load) continue;
    diagnosis.evidence.push_back(growth.evidence);
    if (diagnosis.cause != host_dataloader) diagnosis.suspect(leak);
    diagnosis.allow({leak});
  }
}

}  // namespace willfit
