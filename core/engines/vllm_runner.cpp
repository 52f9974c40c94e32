// The forward pass, after model_executor/models/llama.py. Rotation and the residual norms work in place.
#include "engines/vllm_runner.h"

#include <algorithm>
#include <utility>

#include "engines/vllm_cache.h"

namespace willfit {
namespace {

constexpr int64_t layers_run = 3;  // the rest repeat the last
constexpr int64_t expert_chunk_tokens = 32768;

}  // namespace

Tensor VllmRunner::rows(int64_t count, int64_t width, const char* name) {
  return runtime_.empty({{count, width}, options_.dtype}, {.op = name, .part = Part::activations});
}

// bitsandbytes unpacks one of the joined matrices at a time, and copies its product into the output.
Tensor VllmRunner::project(int64_t tokens, int64_t in, int64_t out, int64_t widest_part, const char* name) {
  Tensor output = rows(tokens, out, name);
  runtime_.use_blas();
  if (options_.bitsandbytes_4bit) {
    const Tensor unpacked =
        runtime_.empty({{widest_part, in}, options_.dtype}, {.op = "vLLM dequantize", .part = Part::weight_copies});
    rows(tokens, widest_part, name);
  }
  return output;
}

Tensor VllmRunner::reduce(Tensor partial) {
  if (options_.tensor_parallel == 1) return partial;
  return rows(partial.size(0), model_.hidden, "vLLM all_reduce");
}

Tensor VllmRunner::dense_mlp(int64_t tokens) {
  const int64_t width = ceil_div(model_.intermediate, options_.tensor_parallel);
  const bool is_gated = model_.rotary_width > 0;  // all but the GPT models
  Tensor wide = project(tokens, model_.hidden, is_gated ? 2 * width : width, width, "vLLM gate_up_proj");
  const Tensor activated = rows(tokens, width, "vLLM act_fn");
  wide.reset();
  return project(tokens, width, model_.hidden, model_.hidden, "vLLM down_proj");
}

// fused_moe.py: two buffers hold the three products of every token's chosen experts.
Tensor VllmRunner::expert_mlp(int64_t tokens) {
  const int64_t width = ceil_div(model_.experts.intermediate, options_.tensor_parallel);
  const bool keeps = options_.habits.keeps_expert_workspace;
  if (expert_workspace_.empty()) {
    const int64_t chunk = keeps ? options_.step_tokens() : std::min(tokens, expert_chunk_tokens);
    const int64_t choices = checked_product(chunk, model_.experts.chosen);
    expert_workspace_.push_back(rows(choices, std::max(2 * width, model_.hidden), "vLLM experts"));
    expert_workspace_.push_back(rows(choices, keeps ? std::max(width, model_.hidden) : width, "vLLM experts"));
  }
  Tensor output = rows(tokens, model_.hidden, "vLLM experts");
  if (!keeps) expert_workspace_.clear();
  return output;
}

Tensor VllmRunner::forward(int64_t tokens) {
  const int64_t queries = ceil_div(model_.heads, options_.tensor_parallel) * model_.head_width;
  const int64_t keys = key_heads_on_rank(options_, model_) * model_.head_width;
  const Tensor residual = rows(tokens, model_.hidden, "vLLM residual");
  Tensor hidden = rows(tokens, model_.hidden, "vLLM hidden states");
  for (int64_t layer = 0; layer < std::min(model_.layers, layers_run); ++layer) {
    Tensor joined = project(tokens, model_.hidden, queries + 2 * keys, queries, "vLLM qkv_proj");
    Tensor attended = rows(tokens, queries, "vLLM attention");
    const Tensor mixed = reduce(project(tokens, queries, model_.hidden, model_.hidden, "vLLM o_proj"));
    joined.reset();
    // A compiled piece runs from one attention to the next, and its caller holds its inputs.
    if (!options_.compiles) attended.reset();
    hidden = reduce(model_.experts.count > 0 ? expert_mlp(tokens) : dense_mlp(tokens));
  }
  return hidden;
}

// As many of the largest items as a step's tokens hold, and at least one, go through the tower at once.
Tensor VllmRunner::encode_media(const Architecture::Vision& vision) {
  const int64_t item = options_.media_tokens;
  const int64_t tokens = item * std::clamp<int64_t>(options_.step_tokens() / item, 1, options_.step_sequences());
  const int64_t patches = checked_product(
      tokens, vision.tokens > 0 ? ceil_div(vision.patches, vision.tokens) : vision.merge * vision.merge);
  const int64_t width = ceil_div(vision.intermediate, options_.tensor_parallel);
  {
    const Tensor pixels = rows(patches, vision.patch_width(), "vLLM pixels");
    const Tensor input = rows(patches, vision.hidden, "vLLM tower");
    const Tensor residual = rows(patches, vision.hidden, "vLLM tower");
    const Tensor normed = rows(patches, vision.hidden, "vLLM tower");
    const Tensor wide = rows(patches, vision.has_gated_mlp ? 2 * width : width, "vLLM tower's MLP");
    rows(patches, width, "vLLM tower's MLP");
  }
  return rows(tokens, model_.hidden, "vLLM encoder cache");
}

void VllmRunner::make_buffers() {
  const Label label{.op = "vLLM's buffers", .part = Part::workspace};
  if (options_.habits.runner == Vllm::Runner::v1) {
    buffers_.push_back(runtime_.empty({{options_.step_tokens(), model_.hidden}, options_.dtype}, label));
  } else if (options_.habits.runner == Vllm::Runner::v2) {  // sample/penalties.py: output_bin_counts
    buffers_.push_back(runtime_.empty({{options_.max_sequences, model_.vocabulary}, DType::int32}, label));
  }
}

void VllmRunner::profile() {
  const int64_t tokens = options_.step_tokens();
  // Inductor times its kernels on made-up arguments, and the first kernel takes the embedding.
  if (options_.compiles && options_.habits.tunes_on_copies && options_.leanest_pool) {
    const Tensor table = rows(ceil_div(model_.vocabulary, options_.tensor_parallel), model_.hidden, "autotuning");
    rows(2 * tokens, model_.hidden, "autotuning");
  }
  const Tensor features = model_.vision && options_.media_tokens > 0 ? encode_media(*model_.vision) : Tensor();
  step(tokens, options_.step_sequences(), {.filters = options_.habits.profiles_filter});
}

void VllmRunner::step(int64_t tokens, int64_t sequences, const Sampling& sampling) {
  const Tensor hidden = forward(tokens);
  // The oldest runner sends the prompts' own tokens through the sampler.
  const bool scores_in_sampler = sampling.prompt_logprobs && options_.habits.runner == Vllm::Runner::v0;
  const int64_t sampled = scores_in_sampler ? tokens : sequences;
  const Tensor last = rows(sampled, model_.hidden, "vLLM hidden states");
  const Tensor logits = compute_logits(sampled);
  sample(sampled, sampling);
  if (sampling.prompt_logprobs && !scores_in_sampler) {
    score_prompt(std::min({tokens, options_.max_model_len, sampling.longest_prompt.value_or(tokens)}));
  }
}

}  // namespace willfit
