// After vLLM's model_executor/models/llama.py. Rotation and the residual norms work in place.
#include "engines/engine_pass.h"

#include <algorithm>

namespace willfit {
namespace {

constexpr int64_t layers_run = 3;  // the rest run only if they are of a new kind
constexpr int64_t expert_chunk_tokens = 32768;
constexpr int64_t recurrent_chunk_tokens = 64;

}  // namespace

Tensor EnginePass::rows(int64_t count, int64_t width, const char* name) {
  return runtime_.empty({{count, width}, options_.dtype}, {.op = name, .part = Part::activations});
}

Tensor EnginePass::over_vocabulary(int64_t count, DType dtype, const char* name) {
  return runtime_.empty({{count, model_.vocabulary}, dtype}, {.op = name, .part = Part::logits});
}

Tensor EnginePass::compute_logits(int64_t count) {
  const Tensor gathered = over_vocabulary(options_.mlp_ranks() > 1 ? count : 0, options_.dtype, "engine all_gather");
  return over_vocabulary(count, options_.dtype, "engine logits");
}

// bitsandbytes unpacks one of the joined matrices at a time, and copies its product into the output. The other formats
// have kernels that read packed weights.
Tensor EnginePass::project(int64_t tokens, int64_t in, int64_t out, int64_t widest_part, const char* name) {
  const Tensor narrowed = runtime_.empty({{shapes_.quantizes_inputs ? tokens : 0, in}, DType::uint8},
                                         {.op = "engine quantize", .part = Part::activations});
  Tensor output = rows(tokens, out, name);
  runtime_.use_blas();
  if (options_.bitsandbytes_4bit) {
    const Tensor unpacked =
        runtime_.empty({{widest_part, in}, options_.dtype}, {.op = "engine dequantize", .part = Part::weight_copies});
    rows(tokens, widest_part, name);
  }
  return output;
}

Tensor EnginePass::reduce(Tensor partial) {
  if (options_.tensor_parallel == 1) return partial;
  return rows(partial.size(0), model_.hidden, "engine all_reduce");
}

// Latent attention makes every head's keys and values for the step's tokens, and then for a chunk of the cache.
Tensor EnginePass::attend(const Mixer& mixer, int64_t tokens) {
  const bool is_latent = mixer.kind == Mixer::Kind::latent;
  const int64_t head = mixer.kind == Mixer::Kind::attention ? mixer.width : model_.head_width;
  const int64_t queries = ceil_div(model_.heads, options_.tensor_parallel) * head;
  const int64_t cached = is_latent ? mixer.width : 2 * ceil_div(mixer.heads, options_.tensor_parallel) * mixer.width;
  const Tensor joined = project(tokens, model_.hidden, queries + cached, queries, "engine qkv_proj");
  Tensor attended = rows(tokens, queries, "engine attention");
  if (is_latent) rows(std::max(tokens, habits_.context_tokens), shapes_.expanded_latent, "engine kv_b_proj");
  return attended;
}

// The chunked kernels keep a state for each chunk. The delta rule adds three tensors as wide as its result.
Tensor EnginePass::recur(const Mixer& mixer, int64_t tokens, bool mixes) {
  const int64_t width = shapes_.recurrent_output;
  const Tensor projected = project(tokens, model_.hidden, shapes_.recurrent_input, width, "engine in_proj");
  Tensor result = rows(tokens, width, "engine recurrence");
  if (!mixes) return result;
  const Tensor convolved = rows(tokens, shapes_.recurrent_input - width, "engine convolution");
  const Tensor within_chunks = rows(shapes_.has_delta_rule ? 3 * tokens : 0, width, "engine recurrence");
  rows(ceil_div(tokens, recurrent_chunk_tokens), ceil_div(mixer.state, options_.tensor_parallel),
       "engine chunk states");
  return result;
}

Tensor EnginePass::dense_mlp(int64_t tokens, int64_t whole_width) {
  const int64_t width = ceil_div(whole_width, options_.tensor_parallel);
  Tensor wide = project(tokens, model_.hidden, shapes_.has_gated_mlp ? 2 * width : width, width, "engine gate_up_proj");
  const Tensor activated = rows(tokens, width, "engine act_fn");
  wide.reset();
  return project(tokens, width, model_.hidden, model_.hidden, "engine down_proj");
}

// fused_moe.py: two buffers hold the three products of every token's chosen experts, on this rank or not.
Tensor EnginePass::expert_mlp(int64_t tokens) {
  const Architecture::Experts& experts = model_.experts;
  const int64_t replicas = options_.expert_replicas;
  const int64_t width = ceil_div(experts.intermediate, options_.keeps_experts_whole ? 1 : options_.expert_ranks());
  const int64_t outer = experts.latent > 0 ? experts.latent : model_.hidden;
  const bool keeps = habits_.kept_expert_tokens > 0 && !shapes_.has_mxfp4_experts;
  const Tensor shared = experts.shared > 0 ? dense_mlp(tokens, experts.shared) : Tensor();
  const Tensor gathered = rows(replicas > 1 ? replicas * tokens : 0, outer, "engine all_gather");
  if (expert_workspace_.empty()) {
    const int64_t chunk =
        keeps ? replicas * habits_.kept_expert_tokens : std::min(replicas * tokens, expert_chunk_tokens);
    const int64_t choices = checked_product(chunk, experts.chosen);
    expert_workspace_.push_back(rows(choices, std::max(experts.has_gate ? 2 * width : width, outer), "engine experts"));
    expert_workspace_.push_back(rows(choices, keeps ? std::max(width, outer) : width, "engine experts"));
  }
  Tensor output = rows(tokens, model_.hidden, "engine experts");
  if (!keeps) expert_workspace_.clear();
  return output;
}

bool EnginePass::has_experts(int64_t layer) const {
  const std::vector<bool>& in_layer = model_.experts.in_layer;
  return model_.experts.count > 0 && (layer >= std::ssize(in_layer) || in_layer[layer]);
}

bool EnginePass::repeats_earlier_layer(int64_t layer) const {
  const Mixer& own = model_.mixers[layer];
  for (int64_t earlier = 0; earlier < layer; ++earlier) {
    const Mixer& other = model_.mixers[earlier];
    if (other.kind == own.kind && other.width == own.width && has_experts(earlier) == has_experts(layer)) return true;
  }
  return false;
}

Tensor EnginePass::forward(int64_t tokens, bool mixes) {
  const Tensor residual = rows(tokens, model_.hidden, "engine residual");
  const Tensor for_draft =
      rows(options_.draft.kind == Draft::Kind::eagle3 ? 3 * tokens : 0, model_.hidden, "engine states for the draft");
  Tensor hidden = rows(tokens, model_.hidden, "engine hidden states");
  for (int64_t layer = 0; layer < model_.layers; ++layer) {
    if (layer >= layers_run && repeats_earlier_layer(layer)) continue;
    const Mixer& mixer = model_.mixers[layer];
    Tensor attended = mixer.kind == Mixer::Kind::recurrent ? recur(mixer, tokens, mixes) : attend(mixer, tokens);
    const Tensor mixed = reduce(project(tokens, attended.size(1), model_.hidden, model_.hidden, "engine o_proj"));
    // A compiled piece runs from one attention to the next, and its caller holds its inputs.
    if (!habits_.compiles) attended.reset();
    hidden = reduce(has_experts(layer) ? expert_mlp(tokens) : dense_mlp(tokens, model_.intermediate));
  }
  return hidden;
}

Tensor EnginePass::encode_media(const Architecture::Vision& vision, int64_t tokens) {
  const int64_t patches = checked_product(
      tokens, vision.tokens > 0 ? ceil_div(vision.patches, vision.tokens) : vision.merge * vision.merge);
  const int64_t width = ceil_div(vision.intermediate, options_.tensor_parallel);
  {
    const Tensor pixels = rows(patches, vision.patch_width(), "engine pixels");
    const Tensor input = rows(patches, vision.hidden, "engine tower");
    const Tensor residual = rows(patches, vision.hidden, "engine tower");
    const Tensor normed = rows(patches, vision.hidden, "engine tower");
    const Tensor wide = rows(patches, vision.has_gated_mlp ? 2 * width : width, "engine tower's MLP");
    rows(patches, width, "engine tower's MLP");
  }
  return rows(tokens, model_.hidden, "engine encoder cache");
}

}  // namespace willfit
