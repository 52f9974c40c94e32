// A request that the card refused, in PyTorch's allocator or outside it.
#include <algorithm>

#include "base/text.h"
#include "diagnose/rules.h"

namespace willfit {
namespace {

using enum Cause;

// No model has a tensor of this size, short of attention over a million tokens.
constexpr int64_t absurd_size = 64 * KiB * GiB;

bool in_engine(const Clues& clues, const Diagnosis& diagnosis) {
  return diagnosis.program != Program::pytorch && !clues.stack_has("trainer.py|<backward>");
}

// A vocabulary is wider than any layer, and is seldom a round number.
bool looks_like_vocabulary(int64_t size) {
  return size == 32000 || (size > 30000 && size < 300000 && size % 2048 != 0);
}

// Inductor's code spells out what it allocates: `empty_strided_cuda((8, 4096), (4096, 1), torch.float32)`.
void read_spelled_tensor(const Clues& clues, Diagnosis& diagnosis) {
  if (clues.failure.traceback.empty()) return;
  const std::string source = squeeze(clues.failure.traceback.back().source);
  const std::string_view call = Passage(source).after("empty_strided_cuda((|empty_strided((").text();
  const std::string_view dtype = Passage(call).after("torch.").text();
  if (dtype.empty()) return;
  NamedTensor tensor{.name = "a buffer of compiled code",
                     .dtype = std::string(dtype.substr(0, dtype.find_first_of(",)")))};
  bool is_whole = true;
  for (const std::string& size : split(call.substr(0, call.find(')')), ",")) {
    const double number = parse_number(size).value_or(0);
    if (number >= 1 && number < 1e12) {
      tensor.shape.push_back(static_cast<int64_t>(number));
    } else {
      is_whole = false;  // a symbolic size
    }
  }
  const auto& shape = tensor.shape;
  if (!clues.stack.by_task && shape.size() > 2 && shape.back() == shape[shape.size() - 2]) {
    diagnosis.suspect(attention);
  } else if (!clues.stack.by_task && is_whole && shape.size() == 2 && looks_like_vocabulary(shape.front())) {
    tensor.name = "the gradient of the head";
    diagnosis.suspect(optimizer);
    diagnosis.allow({logits});
    diagnosis.advice.emplace_back("Leave lm_head and embed_tokens frozen: each has a gradient of this size.");
  } else if (!clues.stack.by_task && !shape.empty() && looks_like_vocabulary(shape.back())) {
    diagnosis.suspect(logits);
  }
  diagnosis.evidence.push_back(text("The failing line spells the shape out: ({}).", call.substr(0, call.find(')'))));
  if (is_whole) diagnosis.tensor = tensor;
}

// The op that fails is the culprit only if its tensors are large. A small request fails wherever the card is full.
void weigh_op(const Clues& clues, Diagnosis& diagnosis) {
  const int64_t request = diagnosis.failed_bytes.value_or(0);
  const bool is_small = request > 0 && request < clues.card.capacity.value_or(24 * GiB) / 200;
  if (clues.stack.by_task || (clues.stack.by_op && !is_small)) {
    diagnosis.settle(clues.stack.cause);
    return;
  }
  diagnosis.suspect(clues.stack.cause);
  if (is_small && clues.card.allocated > clues.card.capacity.value_or(0) / 2) {
    diagnosis.evidence.emplace_back("The request is small: what filled the card before it is the culprit.");
  }
  if (diagnosis.cause == unknown) return;
  if (clues.stack.phase == Phase::backward)
    diagnosis.allow({is_small ? optimizer : logits, is_small ? logits : optimizer});
  if (clues.stack.generates) diagnosis.allow({kv_cache});
  diagnosis.allow({activations});
  if (is_small || request == 0) diagnosis.allow({weights});
  if (is_small && !clues.stack.generates && !in_engine(clues, diagnosis)) diagnosis.allow({optimizer});
}

// What an engine printed last shows how far it came.
void weigh_engine(const Clues& clues, Diagnosis& diagnosis) {
  const Passage near = clues.around(600, 1500);
  const Passage earlier = clues.earlier();
  const size_t pool =
      earlier.last("GPU KV cache size|GPU blocks:|KV Cache is allocated|Memory pool end|Available KV cache");
  const size_t loading = earlier.last("Starting to load model|Load weight begin");
  const size_t loaded = earlier.last("Model loading took|Loading model weights took|Load weight end");
  const auto conclude = [&](Cause cause, Phase phase, const char* evidence) {
    diagnosis.settle(cause);
    diagnosis.phase = phase;
    diagnosis.evidence.emplace_back(evidence);
  };
  if (clues.stack.by_task) return;
  if (near.has("when warming up sampler|when warming up pooler") && clues.stack.phase != Phase::profile) {
    conclude(kv_cache, Phase::capture, "The KV cache left no room for the sampler's logits of max_num_seqs requests.");
    diagnosis.allow({logits});
  } else if (near.has("Capture cuda graph failed")) {
    conclude(kv_cache, Phase::capture, "The KV cache left no room for CUDA graphs.");
  } else if (near.has("Failed to load model - not enough GPU memory") || (!clues.stack.phase && loading > loaded)) {
    conclude(weights, Phase::load, "The engine had started to load the weights and had not finished.");
  } else if (clues.stack.phase == Phase::serve || (pool > loading && clues.stack.phase != Phase::profile)) {
    diagnosis.evidence.emplace_back("The engine had taken its KV cache, and this request had to fit in what was left.");
    if (diagnosis.cause == unknown) diagnosis.suspect(kv_cache);
    diagnosis.allow({kv_cache});
  }
}

// The last "12/500 [" of a progress bar that counts steps.
std::optional<double> steps_done(const Clues& clues) {
  constexpr size_t reach = 400;
  const size_t last = clues.failure.sign.line;
  for (size_t back = 0; back < std::min(reach, last + 1); ++back) {
    const std::string_view written = clues.log.lines()[last - back].text;
    if (!holds_any(written, "it/s|s/it")) continue;
    const size_t bar = written.rfind("| ");
    if (bar == npos || holds_any(written, "Loading|shards|Fetching|Map|okeniz|aptur")) break;
    std::string_view count = written.substr(bar + 2);
    return take_number(count);
  }
  return std::nullopt;
}

void weigh_history(const Clues& clues, Diagnosis& diagnosis) {
  const bool grows_by_design = diagnosis.phase == Phase::load || diagnosis.cause == eval_accumulation;
  for (const Growth& growth : clues.growth) {
    if (growth.on_host || grows_by_design) continue;
    diagnosis.evidence.push_back(growth.evidence);
    diagnosis.suspect(leak);
    return;
  }
  const double steps = steps_done(clues).value_or(0);
  if (steps < 3 || clues.stack.by_task || in_engine(clues, diagnosis)) return;
  diagnosis.evidence.push_back(
      text("{:.0f} steps had run, so the usual batch fits. This one was longer, or something grew.", steps));
  std::erase_if(diagnosis.alternatives, [](Cause cause) { return cause == weights || cause == optimizer; });
  diagnosis.allow({leak});
}

void weigh_smi(const Clues& clues, Diagnosis& diagnosis) {
  const bool others_are_ruled_out = clues.card.allocated && clues.card.free && clues.card.held_by_others() < GiB;
  if (others_are_ruled_out || clues.smi.cards.empty() || find_piled_ranks(clues.smi, diagnosis)) return;
  const auto index = static_cast<size_t>(clues.card.index.value_or(0));
  const SmiTable::Card& card = clues.smi.cards[index < clues.smi.cards.size() ? index : 0];
  if (card.used < card.capacity / 2) return;
  diagnosis.evidence.push_back(
      text("nvidia-smi ({}) shows {} of {} in use. Unless the job ran then, that is another's.",
           clues.log.where(clues.smi.line), format_bytes(card.used), format_bytes(card.capacity)));
  if (!diagnosis.settled && !clues.card.allocated) diagnosis.suspect(other_process);
}

void start_from_stack(const Clues& clues, Diagnosis& diagnosis) {
  diagnosis.limit = Limit::gpu;
  diagnosis.phase = clues.stack.phase;
  if (!clues.stack.evidence.empty()) diagnosis.evidence.push_back(clues.stack.evidence);
  weigh_op(clues, diagnosis);
  if (in_engine(clues, diagnosis)) weigh_engine(clues, diagnosis);
  read_deepspeed_prints(clues, diagnosis);
  if (diagnosis.cause != unknown) return;

  const Passage near = clues.around(500, 0);
  if (near.has("state_dict")) {
    diagnosis.suspect(near.has("fsdp|fully_sharded|zero") ? gather : weights);
    if (diagnosis.cause == gather) diagnosis.phase = Phase::save;
    diagnosis.evidence.emplace_back("The message comes from the handling of a state_dict.");
  } else if (near.has("Loading checkpoint shards|Loading weights|Loading safetensors") && !near.has("100%")) {
    diagnosis.suspect(weights);
    diagnosis.phase = Phase::load;
    diagnosis.evidence.emplace_back("The checkpoint was being loaded.");
  }
}

}  // namespace

void explain_allocator(const Clues& clues, Diagnosis& diagnosis) {
  const int64_t request = clues.card.request ? clues.card.request->bytes : 0;
  const bool sends_objects = clues.stack_has("_object>|_object_list>|_object(|_object_list(");
  if (clues.around(0, 120).has("more than 1EB") || (request >= absurd_size && clues.stack.cause != attention) ||
      (sends_objects && request > 1024 * GiB)) {
    diagnosis.settle(not_memory);
    diagnosis.evidence.emplace_back(
        "No tensor is that large: the size is corrupt. That happens when ranks are in different collectives, or after "
        "one has timed out.");
    diagnosis.advice.emplace_back("Find the rank that fell behind or took another branch. More memory will not help.");
    diagnosis.collect_next.emplace_back("export TORCH_DISTRIBUTED_DEBUG=DETAIL NCCL_DEBUG=WARN  # then run again");
    return;
  }
  if (request > 0) diagnosis.failed_bytes = request;
  start_from_stack(clues, diagnosis);
  read_spelled_tensor(clues, diagnosis);
  weigh_card(clues, diagnosis);
  weigh_history(clues, diagnosis);
  weigh_smi(clues, diagnosis);
}

void explain_driver(const Clues& clues, Diagnosis& diagnosis) {
  if (clues.around(0, 200).has("csrc/pythonInterface|csrc\\pythonInterface")) {
    diagnosis.limit = Limit::host;
    diagnosis.suspect(host_offload);
    diagnosis.evidence.emplace_back(
        "bitsandbytes could not get managed memory for a paged optimizer. The host's RAM backs it.");
    diagnosis.advice.emplace_back("Use adamw_8bit, which is not paged, or add RAM.");
    diagnosis.allow({optimizer});
    return;
  }
  if (clues.stack_has(
          R"(pin_memory|.to("cpu", non_blocking|.to('cpu', non_blocking|device="cpu"|device = "cpu"|hostregister)",
          2) ||
      clues.around(300, 0).has("in pin memory thread|cudaHostAlloc|cudaHostRegister|cudaMallocHost")) {
    const bool by_loader = clues.stack_has("utils/data/") || clues.around(1500, 0).has("in pin memory thread");
    diagnosis.limit = Limit::host;
    diagnosis.suspect(by_loader ? host_dataloader : host_offload);
    diagnosis.evidence.emplace_back(
        "The failing call pins the host's RAM, and takes nothing on the card. CUDA has the same words for both. "
        "WSL and some containers allow little pinned memory.");
    diagnosis.advice.emplace_back("Turn pin_memory off, or use checkpointing that does not offload.");
    diagnosis.allow({host});
    return;
  }
  start_from_stack(clues, diagnosis);
  diagnosis.settled = false;
  const bool by_allocator = clues.around(100, 100).has("OutOfMemoryError|NVML_SUCCESS");
  const bool opens_card = clues.stack_has(
      "set_device|_lazy_init|_cuda_init|mem_get_info|cudamemgetinfo|init_process_group|barrier(|"
      "torch.tensor([0]|<init_device>|<get_max_memory>|manual_seed",
      3);
  const bool builds =
      clues.stack_has("module.py <_apply>|module.py <convert>|return t.to(") ||
      (!in_engine(clues, diagnosis) && diagnosis.cause == unknown && clues.stack_has("<__init__>|.cuda(|.to(", 1));
  if (opens_card || (!by_allocator && builds)) {
    diagnosis.evidence.emplace_back(
        "This is CUDA's own error and not PyTorch's, at a first use of the card: there was no room for a context.");
    diagnosis.suspect(other_process);
    diagnosis.allow({placement});
  } else if (clues.around(400, 100).has("nccl")) {
    diagnosis.evidence.emplace_back("NCCL found no room for its buffers, which lie outside PyTorch's reserve.");
    if (!clues.stack.by_task) diagnosis.suspect(gather);
    diagnosis.allow({placement, other_process});
  } else {
    diagnosis.evidence.emplace_back("The message gives no size and no account of the card.");
    diagnosis.allow({other_process});
  }
  if (clues.symptom() == Symptom::library_failed || clues.around(0, 60).has("ALLOC_FAILED")) {
    diagnosis.evidence.emplace_back(
        "cuBLAS and cuDNN fail like this on a full card, and also after a bad index or install.");
    if (clues.symptom() == Symptom::library_failed) diagnosis.suspect(unknown);
    diagnosis.allow({not_memory});
    diagnosis.collect_next.emplace_back(
        "export CUDA_LAUNCH_BLOCKING=1  # then run again: a bad index shows at its own line");
  }
  weigh_history(clues, diagnosis);
  weigh_smi(clues, diagnosis);
}

}  // namespace willfit
