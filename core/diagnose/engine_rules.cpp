// Inference engines, which check their memory themselves and say what they were doing.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "diagnose/rules.h"

namespace willfit {
namespace {

using enum Cause;

bool explain_state_pool(Passage near, Diagnosis& diagnosis) {
  if (!near.has("available Mamba cache blocks|state cache is too small")) return false;
  diagnosis.evidence.emplace_back(
      "Each running request of a hybrid model needs a recurrent state, and the pool holds too few.");
  if (const auto blocks = near.number_after("available Mamba cache blocks (")) {
    diagnosis.advice.push_back(text("Set --max-num-seqs to {:.0f} or less.", *blocks));
  } else {
    diagnosis.advice.emplace_back("Raise --mamba-full-memory-ratio, or add --disable-radix-cache.");
  }
  return true;
}

// SGLang runs no trial batch. Its log says what was free before and after the weights.
bool explain_static_fraction(const Clues& clues, Diagnosis& diagnosis) {
  if (!clues.around().has("mem-fraction-static")) return false;
  diagnosis.evidence.emplace_back(
      "The weights fill SGLang's fraction of the card, and leave nothing for the KV cache.");
  const auto before = clues.earlier().after("Load weight begin").number_after("avail mem=");
  const auto after = clues.earlier().after("Load weight end").number_after("avail mem=");
  if (!before || !after || *before <= *after) {
    diagnosis.allow({weights, other_process});
    return true;
  }
  const double least = 1 - (*after / *before);
  diagnosis.evidence.push_back(text("They take {:.1f} of the {:.1f} GiB that was free, a fraction of {:.2f}.",
                                    *before - *after, *before, least));
  constexpr double most_usable = 0.9;
  if (least < most_usable) {
    diagnosis.advice.push_back(text("Set --mem-fraction-static above {:.2f}, such as {:.2f}.", least, (least + 1) / 2));
  } else {
    diagnosis.allow({weights});
  }
  return true;
}

void explain_pool(const Clues& clues, Diagnosis& diagnosis) {
  const Passage near = clues.around();
  diagnosis.settle(kv_cache);
  if (near.has("Prefill out of memory|Decode out of memory")) {
    diagnosis.phase = Phase::serve;
    diagnosis.evidence.emplace_back("The running requests used up the engine's pool of tokens.");
    diagnosis.advice.emplace_back("Lower --max-running-requests or --chunked-prefill-size.");
    return;
  }
  if (explain_state_pool(near, diagnosis) || explain_static_fraction(clues, diagnosis)) return;
  diagnosis.evidence.emplace_back(
      "What the weights and a trial batch leave of the engine's share is too little for the cache.");
  if (const auto weights_size = clues.earlier().size_after("Model loading took|Loading model weights took")) {
    diagnosis.evidence.push_back(text("The weights take {}.", format_bytes(weights_size->bytes)));
  }
  if (const auto tokens = near.number_after("stored in KV cache (|estimated maximum model length is");
      tokens && *tokens > 0) {
    diagnosis.advice.push_back(text("Set --max-model-len to {:.0f} or less: that is what the cache holds.", *tokens));
  } else if (!near.has("than the available KV cache memory")) {
    diagnosis.allow({weights, other_process});
  }
}

void explain_taken_card(const Clues& clues, Diagnosis& diagnosis) {
  const Passage near = clues.around();
  diagnosis.phase = Phase::load;
  diagnosis.settle(other_process);
  std::string_view figures = near.after("Free memory on device").after("(").text();
  const double free = take_number(figures).value_or(-1);
  const double total = figures.starts_with('/') ? Passage(figures).number_after("/").value_or(0) : 0;
  if (free < 0 || total <= 0) {
    diagnosis.evidence.emplace_back("The card was in use by another process as this one started.");
    diagnosis.allow({placement});
    return;
  }
  diagnosis.evidence.push_back(
      text("{:.1f} of {:.1f} GiB was taken before the engine had loaded anything.", total - free, total));
  // A desktop or the process's own context is no one's fault.
  if (total - free < std::max(total / 10, 1.5)) diagnosis.suspect(kv_cache);
  if (clues.stack_has("trainer")) diagnosis.allow({kv_cache});
  if (free > total / 4) {
    diagnosis.advice.push_back(text("To share the card, set --gpu-memory-utilization to {:.2f} or less.",
                                    std::floor(100 * free / total - 1) / 100));
  }
}

std::optional<int64_t> ggml_request(Passage near) {
  if (const auto bytes = near.number_after("buffer of size|allocation of size")) {
    return static_cast<int64_t>(std::min(*bytes, static_cast<double>(largest_size)));
  }
  const auto size = near.size_after("allocating|buffer, size =|attempted to allocate");
  return size ? std::optional(size->bytes) : std::nullopt;
}

struct Stage {
  std::string_view failed;  // said just after the failure
  std::string_view begun;   // said before it
  Cause cause;
  std::string_view buffer;
};

constexpr auto stages = std::to_array<Stage>({
    {"error loading model|unable to allocate backend buffer|failed to load model", "load_tensors", weights,
     "the weights"},
    {"for kv cache|kv_cache_init|for self-attention cache|for rs cache", "n_ctx_per_seq|freq_scale|llama_kv_cache",
     kv_cache, "the KV cache, which is taken whole for the context's length"},
    {"gallocr_reserve|compute buffers|compute pp buffers|graph_reserve|ggml_cuda_pool|current device:",
     "KV buffer size|KV self size|compute buffer size", activations,
     "the compute buffer, after the weights and the cache"},
});

void explain_buffer(const Clues& clues, Diagnosis& diagnosis) {
  const Passage near = clues.around(150, 500);
  diagnosis.failed_bytes = ggml_request(near);
  const Passage later = clues.log.from(clues.line().offset, 700);
  // The nearest words count: a failure of the cache also ends in "failed to load model".
  const Stage* stage = &*std::ranges::max_element(stages, {}, [&](const Stage& candidate) {
    size_t rest = 0;
    for (const std::string& phrase : split(candidate.failed, "|")) {
      if (later.has(phrase)) rest = std::max(rest, later.after(phrase).text().size() + 1);
    }
    return std::pair(rest, clues.earlier().last(candidate.begun));
  });
  if (!later.has(stage->failed) && !clues.earlier().has(stage->begun)) {
    diagnosis.evidence.emplace_back("ggml could not get a buffer, and the log does not say which.");
    diagnosis.allow({weights, kv_cache, activations});
    return;
  }
  diagnosis.settle(stage->cause);
  diagnosis.phase = later.has("current device:") ? Phase::serve : Phase::load;
  diagnosis.evidence.push_back(text("The buffer that ggml could not get is for {}.", stage->buffer));
  if (stage->cause == activations) diagnosis.allow({kv_cache, weights});
  if (clues.around(100, 150).has("allocate CPU|cpu_buffer|aligned_malloc|CUDA_Host")) {
    diagnosis.limit = Limit::host;
    diagnosis.alternatives.clear();
    diagnosis.settle(stage->cause == weights ? host_load : host);
    diagnosis.evidence.emplace_back("It is a buffer in the host's RAM.");
  }
}

}  // namespace

void explain_engine(const Clues& clues, Diagnosis& diagnosis) {
  diagnosis.limit = Limit::gpu;
  switch (clues.symptom()) {
    case Symptom::pool_too_small: explain_pool(clues, diagnosis); break;
    case Symptom::card_not_free: explain_taken_card(clues, diagnosis); break;
    case Symptom::buffer_refused: explain_buffer(clues, diagnosis); break;
    case Symptom::wake_refused:
      diagnosis.settle(kv_cache);
      diagnosis.phase = clues.stack.phase.value_or(Phase::wake);
      diagnosis.evidence.emplace_back(
          "The engine maps its whole share again each time that it wakes, and training had kept some of that memory. "
          "Its own allocator names no size.");
      diagnosis.advice.emplace_back(
          "Lower gpu_memory_utilization, or offload the trainer's weights and optimizer between steps.");
      break;
    case Symptom::duplicate_gpu:
      diagnosis.settle(placement);
      diagnosis.evidence.emplace_back("NCCL found two ranks on one card, and refuses that.");
      break;
    default:
      diagnosis.settle(weights);
      diagnosis.phase = Phase::load;
      diagnosis.evidence.emplace_back("The device map found no room for some layers on the cards, before loading any.");
      diagnosis.allow({other_process});
  }
}

}  // namespace willfit
