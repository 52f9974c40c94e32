#include "engines/vllm_runner.h"

#include <algorithm>

namespace willfit {
namespace {

// mla_attention.py: determine_chunked_prefill_workspace_size.
int64_t latent_context_tokens(const Vllm& options) {
  if (!options.chunks_prompts) return 0;
  const int64_t wanted = std::max(8 * options.max_model_len, 4 * options.max_sequences * options.block_tokens);
  return std::min(wanted, options.habits.most_latent_tokens);
}

}  // namespace

VllmRunner::VllmRunner(const Vllm& options, const Architecture& model, const LayerShapes& shapes, Runtime& runtime)
    : options_(options),
      model_(model),
      runtime_(runtime),
      pass_(options, model, shapes, runtime,
            {.compiles = options.compiles,
             .kept_expert_tokens = options.habits.keeps_expert_workspace ? options.step_tokens() : 0,
             .context_tokens = latent_context_tokens(options)}) {}

void VllmRunner::make_buffers() {
  const Label label{.op = "vLLM's buffers", .part = Part::workspace};
  const Layout states{{options_.step_tokens(), model_.hidden}, options_.dtype};
  if (options_.habits.runner == Vllm::Runner::v1) {
    buffers_.push_back(runtime_.empty(states, label));
  } else if (options_.habits.runner == Vllm::Runner::v2) {  // sample/penalties.py: output_bin_counts
    buffers_.push_back(runtime_.empty({{options_.max_sequences, model_.vocabulary}, DType::int32}, label));
  }
  // spec_decode/eagle.py: the draft's hidden states and embeddings.
  for (int i = 0; i < 2 && options_.draft.kind > Draft::Kind::lookup; ++i) {
    buffers_.push_back(runtime_.empty(states, label));
  }
}

// encoder_budget.py: as many of the largest items as a step's tokens hold, and at least one.
Tensor VllmRunner::encode_media() {
  const int64_t item = options_.media_tokens;
  if (!model_.vision || item == 0) return {};
  const int64_t in_prompt = std::clamp<int64_t>(options_.max_model_len / item, 1, options_.media_items);
  const int64_t items = std::clamp<int64_t>(options_.step_tokens() / item, 1, options_.step_sequences() * in_prompt);
  return pass_.encode_media(*model_.vision, item * items);
}

void VllmRunner::profile() {
  const int64_t tokens = options_.step_tokens();
  // Inductor times its kernels on made-up arguments, and the first kernel takes the embedding.
  if (options_.compiles && options_.habits.tunes_on_copies && options_.leanest_pool) {
    const Tensor table = pass_.rows(ceil_div(model_.vocabulary, options_.tensor_parallel), model_.hidden, "autotuning");
    pass_.rows(2 * tokens, model_.hidden, "autotuning");
  }
  const Tensor features = options_.profiles_media ? encode_media() : Tensor();
  const Tensor hidden = pass_.forward(tokens, false);
  finish_step(tokens, options_.step_sequences(), {.filters = options_.habits.profiles_filter});
}

void VllmRunner::step(int64_t tokens, int64_t sequences, const Sampling& sampling) {
  const Tensor hidden = pass_.forward(tokens);
  finish_step(tokens, sequences, sampling);
}

void VllmRunner::finish_step(int64_t tokens, int64_t sequences, const Sampling& sampling) {
  // The oldest runner sends the prompts' own tokens through the sampler.
  const bool scores_in_sampler = sampling.prompt_logprobs && options_.habits.runner == Vllm::Runner::v0;
  const int64_t sampled = scores_in_sampler ? tokens : sequences;
  const int64_t guesses = std::min(options_.draft.tokens, sampling.verifies_all_drafts ? tokens : 1);
  const int64_t guessed = std::min(sequences * guesses, tokens - (tokens / (guesses + 1)));
  const Tensor last = pass_.rows(sampled + guessed, model_.hidden, "engine hidden states");
  const Tensor logits = pass_.compute_logits(sampled + guessed);
  sample(sampled, sampling);
  if (guessed > 0) sample(guessed, sampling);
  if (sampling.prompt_logprobs && !scores_in_sampler) {
    score_prompt(std::min({tokens, options_.max_model_len, sampling.longest_prompt.value_or(tokens)}));
  }
}

}  // namespace willfit
