// How Megatron-Core builds and trains a model. The shapes that other models have too are in the Job's Architecture.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "methods/token_scores.h"

namespace willfit::megatron {

struct Degrees {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t chunks = 1;  // virtual stages on each rank
  int64_t context = 1;
  int64_t data = 1;
  int64_t expert = 1;
  int64_t expert_tensor = 1;
  bool splits_sequence = false;  // sequence parallelism

  int64_t ranks() const { return tensor * pipeline * context * data; }
  int64_t expert_data() const { return ranks() / (pipeline * expert * expert_tensor); }
};

// Multi-head latent attention.
struct Latent {
  int64_t query_rank = 0;  // 0 for a plain projection
  int64_t key_rank = 0;
  int64_t plain_width = 0;  // of a key's head, beside its rotated part
  int64_t value_width = 0;
};

// The gated delta rule, in the layers whose mixer is recurrent.
struct Delta {
  int64_t key_heads = 0;
  int64_t key_width = 0;
  int64_t value_heads = 0;
  int64_t value_width = 0;
  int64_t kernel = 0;
};

struct Routing {
  int64_t shared_intermediate = 0;
  bool gates_shared = false;
  bool grouped = false;
  bool gathers_tokens = false;  // the `allgather` dispatcher; otherwise all to all
  bool uses_deep_ep = false;    // which keeps what all to all does
  bool scores_in_float = false;
  std::optional<double> capacity;  // times an even share. Without it no token is dropped
  bool pads_to_capacity = false;
  double load = 1;  // of the simulated rank's experts, against an even share
};

enum class Attention : uint8_t {
  cudnn,    // Transformer Engine's "fused"
  flash,    // FlashAttention
  unfused,  // the whole score matrix
};

struct Kernels {
  enum class Loss : uint8_t { unfused, compiled, in_place };
  enum class Context : uint8_t { ring, all_to_all, gathered };

  bool transformer_engine = true;  // otherwise the local layers
  Attention attention = Attention::cudnn;
  Context context = Context::ring;
  Loss loss = Loss::unfused;
  bool softmax_in_float = false;
  bool fuses_softmax = false;
  bool fuses_activation = false;  // with its bias
  bool fuses_dropout = false;     // with its bias and the residual
  bool fuses_rope = false;
  bool fuses_accumulation = false;  // a weight's gradient goes straight into the buffer
  bool overlaps_tensor_communication = false;
  bool fp8 = false;
  bool stores_fp8_weights = false;  // in place of the 16-bit ones
};

struct Recompute {
  enum class Layers : uint8_t { none, uniform, block };

  Layers layers = Layers::none;
  int64_t count = 0;            // in each checkpoint, or of checkpointed layers in a block
  bool spreads_inputs = false;  // over the tensor ranks
  // Selective.
  bool core_attention = false;
  bool mlp = false;
  bool experts = false;
  bool expert_activation = false;
  bool norms = false;
  bool latent_projection = false;
};

struct Update {
  enum class Kind : uint8_t {
    whole,        // every data rank holds all of the state
    distributed,  // Megatron's own
    apex,         // DistributedFusedAdam, as NeMo 1 uses it
  };

  Kind kind = Kind::whole;
  int64_t instances = 1;  // copies of the state among the data ranks
  DType gradients = DType::float32;
  bool precision_aware = false;  // the optimizer holds the master weights, and takes gradients as they are
  DType master = DType::float32;
  bool keeps_remainders = false;  // only the 16 bits that bfloat16 drops
  DType first_moment = DType::float32;
  DType second_moment = DType::float32;
  bool is_sgd = false;
  double offloaded_share = 0;
  bool overlaps = false;  // gradients are reduced in buckets during backward
};

// LoRA. The rest of the model is frozen.
struct Adapters {
  int64_t rank = 8;
  bool dropout = false;
  std::vector<std::string> targets;        // such as linear_qkv. None stands for all but the head
  std::vector<std::string> trained_whole;  // such as word_embeddings and output_layer
  bool shared_by_experts = false;          // one for all of a rank's experts, as in Megatron-Bridge
};

// What the last stage makes of the logits. For log-probabilities the model returns them, in fp32. verl's fused kernel
// never makes them.
enum class Scoring : uint8_t {
  loss,
  log_probs,
  log_probs_and_entropy,
  token_scores,
  fused,
  logits,         // as they are, for distillation
  hidden_states,  // of an embedding model, which has no head
  two_words,      // of a reranker that compares "yes" with "no"
};

// verl's divergence from a teacher's likeliest words, beside the log-probabilities or in their place.
enum class TopWords : uint8_t { none, beside, alone };

// What differs between releases of Megatron-Core and Transformer Engine.
struct Habits {
  bool weighs_before_second_expert_layer = true;  // otherwise when tokens are put back in order
  bool layers_share_dummy_gradients = true;
  bool head_shares_dummy_gradient = true;
  bool keeps_output_before_exchange = true;  // under all-to-all context parallelism
};

struct Options {
  Degrees degrees;
  std::vector<int64_t> layers_in_chunk;  // in the order of the model: chunk c of stage s is at c * pipeline + s
  int64_t micro_batches_in_group = 1;    // that one chunk runs in a row

  DType dtype = DType::bfloat16;
  bool gated = false;
  bool rms_norm = false;
  bool normalizes_heads = false;
  bool normalizes_outputs = false;  // of attention and of the MLP, before the residual is added
  bool gates_attention = false;
  std::optional<Latent> latent;
  Delta delta;
  int64_t draft_layers = 0;    // of multi-token prediction
  bool repeats_draft = false;  // one layer runs that many times
  std::optional<Adapters> adapters;
  Scoring scoring = Scoring::loss;
  TopWords top_words = TopWords::none;
  TokenScores token_scores;
  Routing routing;
  bool batch_has_mask = false;  // [rows, 1, tokens, tokens], from the data loader
  bool saves = false;           // a distributed checkpoint
  bool waits_on_host = false;   // a teacher does, while it is not scoring

  Kernels kernels;
  Recompute recompute;
  Update update;
  Habits habits;
};

}  // namespace willfit::megatron
