// The tensors as wide as the vocabulary, after v1/sample/sampler.py and its counterparts in the other runners.
#include <algorithm>

#include "engines/vllm_runner.h"

namespace willfit {
namespace {

using Runner = Vllm::Runner;

constexpr int64_t prompt_chunk_tokens = 1024;
constexpr int64_t fewest_rows_in_place = 8;
constexpr int64_t filter_programs = 128;  // one for each multiprocessor, of which large cards have about this many
constexpr int64_t fewest_segments = 128;  // below this, torch sorts all rows as one

}  // namespace

// Only float16 is widened inside the kernel.
Tensor VllmRunner::log_softmax(int64_t count) {
  const Tensor wide = over_vocabulary(options_.dtype == DType::bfloat16 ? count : 0, DType::float32, "vLLM float");
  return over_vocabulary(count, DType::float32, "vLLM log_softmax");
}

// Summing a mask widens it first.
void VllmRunner::count_ranks(int64_t count) {
  if (options_.habits.counts_ranks_in_kernel) return;
  const Tensor above = over_vocabulary(count, DType::boolean, "vLLM ranks");
  over_vocabulary(count, DType::int64, "vLLM ranks");
}

void VllmRunner::apply_penalties(int64_t count) {
  const Tensor in_prompt = over_vocabulary(count, DType::int64, "vLLM penalties");
  const Tensor prompt_mask = over_vocabulary(count, DType::boolean, "vLLM penalties");
  const Tensor in_output = over_vocabulary(count, DType::int64, "vLLM penalties");
  const Tensor output_mask = over_vocabulary(count, DType::boolean, "vLLM penalties");
  over_vocabulary(count, DType::float32, "vLLM penalties");
}

// The sort's own buffers are those of aten/src/ATen/native/cuda/Sort.cu, and CUB's second copy of keys and values.
void VllmRunner::filter_by_sorting(int64_t count) {
  const Tensor sorted = over_vocabulary(count, DType::float32, "vLLM sort");
  const Tensor order = over_vocabulary(count, DType::int64, "vLLM sort");
  {
    const int64_t as_one = count < fewest_segments ? count : 0;
    const Tensor positions = over_vocabulary(count, DType::int64, "vLLM sort");
    const Tensor segments = over_vocabulary(as_one, DType::int64, "vLLM sort");
    const Tensor keys = over_vocabulary(as_one, DType::float32, "vLLM sort");
    over_vocabulary(3 * count, DType::float32, "vLLM sort");
  }
  const Tensor top_k = over_vocabulary(count, DType::boolean, "vLLM top-k");
  const Tensor sums = over_vocabulary(count, DType::float32, "vLLM top-p");
  over_vocabulary(count, DType::boolean, "vLLM top-p");
}

void VllmRunner::draw(int64_t count, bool filters) {
  const Vllm::Filter filter = options_.habits.filter;
  if (filters && filter == Vllm::Filter::flashinfer) {
    const Tensor masked = over_vocabulary(count, DType::float32, "vLLM top-k");
    over_vocabulary(count, DType::float32, "vLLM softmax");
    return;
  }
  if (filters && (filter == Vllm::Filter::sort || count < fewest_rows_in_place)) {
    filter_by_sorting(count);
  } else if (filters && !filter_buffer_) {
    filter_buffer_ = over_vocabulary(std::min(count, filter_programs), DType::float32, "vLLM top-k");
  }
  if (options_.habits.runner == Runner::v2) return;  // its Gumbel kernel reads the logits
  const Tensor probabilities = over_vocabulary(count, DType::float32, "vLLM softmax");
  over_vocabulary(count, DType::float32, "vLLM noise");
}

void VllmRunner::sample(int64_t count, const Sampling& sampling) {
  const Runner runner = options_.habits.runner;
  if (runner == Runner::v2 && !sampling.filters && !sampling.penalties) return;
  Tensor logprobs;
  if (runner == Runner::v1 && sampling.logprobs) logprobs = log_softmax(count);
  const Tensor wide = over_vocabulary(options_.dtype == DType::float32 ? 0 : count, DType::float32, "vLLM float");
  if (sampling.penalties && runner != Runner::v2) apply_penalties(count);
  draw(count, sampling.filters);
  if (runner == Runner::v0) {
    const Tensor probabilities = over_vocabulary(count, DType::float32, "vLLM softmax");
    logprobs = over_vocabulary(count, DType::float32, "vLLM log_softmax");
    const Tensor chosen_rows = over_vocabulary(count, DType::float32, "vLLM log_softmax");
    if (sampling.logprobs || sampling.prompt_logprobs) count_ranks(count);
  } else if (logprobs) {
    count_ranks(count);
  }
}

// gpu_model_runner.py: _get_prompt_logprobs_dict, which takes all of a request's tokens in the step at once.
void VllmRunner::score_prompt(int64_t tokens) {
  if (options_.habits.runner == Runner::v2) {
    pass_.compute_logits(std::min(tokens, prompt_chunk_tokens));
    return;
  }
  const Tensor logits = pass_.compute_logits(tokens);
  const Tensor logprobs = log_softmax(tokens);
  count_ranks(tokens);
}

}  // namespace willfit
