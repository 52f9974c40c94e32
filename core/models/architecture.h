#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace willfit {

class Module;
class Packing;
struct Blueprint;

enum class Activation : uint8_t { silu, gelu, gelu_written_out, quick_gelu, relu, relu2 };

// How one layer mixes its tokens, as far as a cache for it must know. Sizes count values, not bytes.
struct Mixer {
  enum class Kind : uint8_t {
    attention,  // keys and values of `heads` x `width` for each token
    latent,     // one vector of `width` for each token, from which every head's keys and values are made
    recurrent,  // Mamba or linear attention: a state of fixed size for each row
    none,       // the layer has only an MLP, or reads an earlier layer's cache
  };

  Kind kind = Kind::attention;
  int64_t heads = 0;
  int64_t width = 0;
  int64_t window = 0;       // the tokens that it looks back, or the length of its chunks; 0 for all
  int64_t index_width = 0;  // the key for each token by which sparse attention picks tokens
  int64_t compression = 1;  // tokens that share one entry
  int64_t convolution = 0;  // channels x (kernel - 1)
  int64_t state = 0;
};

// A model's shapes and options, from its config.json and its class's defaults.
struct Architecture {
  struct Experts {
    int64_t count = 0;
    int64_t chosen = 0;  // for each token
    int64_t intermediate = 0;
    bool normalizes_weights = true;
    bool weighs_in_float = false;  // once they are grouped
    bool returns_router_logits = false;
    bool come_before_router = false;  // among the parameters, once they are grouped
    std::vector<bool> in_layer;
    int64_t shared = 0;              // the width of the experts that every token passes, together
    int64_t latent = 0;              // the width that routed experts read and write, where it is not the hidden size
    bool has_gate = true;            // otherwise an expert is down(act(up(x)))
    bool always_fused = false;       // one parameter for all experts, even before transformers 5
    bool has_balancing_loss = true;  // DeepSeek balances by a bias instead
  };

  // A tower and its projector. They are loaded also for a job that has no images.
  struct Vision {
    struct Part {
      const char* name = "";
      std::function<std::unique_ptr<Module>(const Blueprint&)> build;
    };

    // What the processor does to an image.
    enum class Sizing : uint8_t {
      fixed,         // resizes it, or cuts it into tiles
      padded,        // scales it to at most `tokens`, and pads the patches
      by_area,       // keeps it between `least_pixels` and `most_pixels`
      by_long_side,  // shrinks it to fit a square of `most_pixels`
    };

    int64_t hidden = 0;
    int64_t intermediate = 0;
    int64_t layers = 0;
    int64_t heads = 0;
    int64_t patch = 0;  // pixels along its side
    Activation activation = Activation::gelu;
    bool has_gated_mlp = false;
    Sizing sizing = Sizing::fixed;
    // Of one image. They are 0 where the patches follow its size.
    int64_t patches = 0;
    int64_t tokens = 0;
    int64_t frames = 1;  // in one patch
    int64_t merge = 1;   // patches along the side of one token
    // As the preprocessor_config.json of the type's own models has them.
    int64_t least_pixels = 0;
    int64_t most_pixels = 0;
    bool tokens_see_each_other = false;  // in the language model, which then needs a mask
    bool usually_sees_images = false;    // so that a job is taken to have some, unless it says otherwise
    std::vector<Part> parts;             // pixels pass through them in turn
    std::vector<Part> idle_parts;        // for sound: loaded, and never run

    int64_t patch_width() const { return 3 * frames * patch * patch; }
  };

  std::string type;
  double doubt_in_weights = 0;    // as a share of them, where the type is not known and a Llama stands in
  std::string_view scan_package;  // the optional one with kernels for its recurrent layers
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t embedding_width = 0;  // where it is not the hidden size, as in OPT-350M
  int64_t intermediate = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_width = 0;
  int64_t rotary_width = 0;  // 0 where positions are learned
  int64_t rotary_axes = 1;   // 3 where a position has a time, a height and a width
  int64_t positions = 0;
  int64_t token_shares = 1;  // ranks among which tensor parallelism deals out the tokens of hidden states
  Activation activation = Activation::silu;
  bool tied_head = false;
  bool head_bias = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool attention_dropout = false;
  bool residual_dropout = false;
  bool embedding_dropout = false;
  bool softmax_in_float = true;  // in eager attention
  bool scores_in_float = false;  // likewise
  bool caps_scores = false;
  bool caps_logits = false;
  bool scales_logits = false;
  bool uses_cache = true;
  int64_t window = 0;
  std::vector<bool> window_in_layer;
  std::vector<Mixer> mixers;  // one for each layer
  int64_t draft_layers = 0;   // for multi-token prediction: in the checkpoint, and built only by engines
  Experts experts;
  std::optional<Vision> vision;
  int64_t scores = 0;  // the width of a `score` head in place of the language model's
  DType checkpoint_dtype = DType::float32;
  std::shared_ptr<const Packing> packing;      // where the checkpoint comes quantised
  std::string lora_targets = "q_proj v_proj";  // PEFT's default; empty where it has none

  // Builds everything below the head. It captures the shapes that only its family needs.
  std::function<std::unique_ptr<Module>(const Blueprint&)> build_body;
  std::string body_name = "model";

  bool is_stand_in() const { return doubt_in_weights > 0; }
};

enum class AttentionKind : uint8_t { eager, sdpa, flash };

// How the job's release of transformers runs that architecture. The defaults are those of early 2024.
struct ModelCode {
  enum class Experts : uint8_t {
    looped,                 // a module for each
    grouped,                // fused weights and a grouped matmul
    grouped_with_copies,    // the same, and both products are copied to mask them
    grouped_weighted_last,  // the routing weights are applied in chunks, in the tokens' own order
  };

  // When grouped experts instead multiply each token by a copy of its experts' weights.
  enum class Batching : uint8_t { never, to_decode, where_faster };

  // The GPT models' causal `bias` buffer.
  enum class StoredMask : uint8_t { none, once, in_every_layer };

  // How Qwen's tower keeps images and windows from seeing each other, without FlashAttention.
  enum class Images : uint8_t {
    masked_unfused,  // one mask over all patches of the batch, in a call that no fused kernel takes
    masked,
    apart,
  };

  // Linear attention and Mamba. Their scan runs in an optional package's kernels, or else in plain PyTorch.
  struct Recurrence {
    bool fuses_convolution = false;   // causal-conv1d
    bool fuses_scan = false;          // flash-linear-attention or mamba-ssm
    bool binds_kernels = true;        // Mamba takes both packages or neither, and the gated norm comes with the scan
    bool solves_chunks = false;       // the delta rule calls a triangular solver instead of looping over a chunk's rows
    bool contracts = false;           // Mamba calls einsum instead of summing broadcast products
    bool scan_repeats_heads = false;  // so that a kernel is given the keys as they are
    bool joins_outputs = false;       // the scan's inputs are sliced, and its output copied
    bool folds = true;                // off only to compare
  };

  // torchtune and torchtitan keep Meta's order, in which a pair's values are neighbours, and rotate in fp32.
  enum class Rotation : uint8_t { halves, pairs, complex_pairs };

  // Another library's experts in place of transformers', and the ranks among which they are dealt out.
  struct Dealing {
    enum class Kind : uint8_t { none, veomni, deep_ep, gathered };  // the last two are AutoModel's

    Kind kind = Kind::none;
    int64_t ranks = 1;
  };

  AttentionKind attention = AttentionKind::sdpa;
  Dealing dealing;
  Rotation rotation = Rotation::halves;
  int64_t rope_tables = 0;             // in fp32, of all positions by a head's width, for the whole model
  bool repeats_heads_first = false;    // before any kernel or ring sees them
  bool weighs_norms_in_float = false;  // torch's own rms_norm, where it is not fused
  Recurrence recurrence;
  bool sdpa_takes_grouped_heads = false;
  bool sdpa_groups_wide_heads = true;       // over 256, which no fused kernel then takes
  bool sdpa_packs_heads_to_decode = false;  // so that a mask does not make it repeat the keys
  bool masks_fixed_cache_in_prefill = true;
  bool has_flash = true;
  bool flash_refuses_image_masks = false;
  bool sdpa_makes_contiguous = false;
  bool flash_repeats_heads = true;
  bool boolean_masks = false;  // they also keep packed documents apart
  bool masks_in_every_layer = false;
  bool masks_inside_attention = false;  // eager attention makes its own, in fp32
  bool clamps_scores = false;           // after the mask is added
  StoredMask stored_mask = StoredMask::in_every_layer;
  bool narrows_softmax_at_once = false;  // in one statement, so that its input is still alive
  bool holds_rope_pieces = false;        // the rotated and the other part of each head, until attention returns
  bool stores_one_rope_table = false;    // in fp32, for both sine and cosine
  bool stores_rope_tables = true;        // in every layer, for all positions
  bool rope_rejoins_rest = false;        // Phi-3 appends the part of a head that it does not rotate, even an empty one
  bool rotates_in_float = false;         // with tables in fp32, and then casts back
  bool scales_inside_embedding = false;
  bool cache_copies = false;
  bool cache_widens_values = true;  // to the keys' dtype
  bool cache_trims_windows = false;
  bool trims_logits = false;           // it has `logits_to_keep`
  bool rotates_axes_once = false;      // otherwise each layer picks its rotation from the three axes
  bool counts_image_features = false;  // by indexing the embeddings with their mask
  bool keeps_tower_outputs = false;    // through the language model, and through all of `generate`
  bool returns_tower_outputs = false;
  bool returns_image_features = false;  // as `image_hidden_states`
  bool towers_take_input_gradients = false;
  bool tower_stores_rope_table = true;      // Pixtral's, for every place in the largest image
  bool image_bypasses_checkpoints = false;  // layers that attend to it are given it by keyword
  const char* head_name = "lm_head";
  bool towers_keep_every_state = true;  // where the projector reads one layer's
  bool finds_places_by_one_hot = true;  // Gemma 4's tower, for the position of each patch
  bool trims_shared_layers = false;     // layers that cache nothing run only on the tokens whose logits are kept
  Images images = Images::masked_unfused;
  Experts experts = Experts::looped;
  Batching batches_experts = Batching::never;
  bool loop_copies_experts = false;    // it picks each from the fused weights by a list, which is no view
  bool has_busy_expert = false;        // one that every token chooses; otherwise they are dealt out evenly
  bool routers_stay_in_float = false;  // DeepSeek's, whatever the model's dtype
  bool caches_latents = false;         // otherwise latent attention caches every head's keys and values
  bool rotates_pairs_apart = false;    // otherwise an interleaved rotation first copies its pairs into halves
  // Liger's kernels, which patch the model's classes.
  bool fuses_norm = false;
  bool fuses_head_norms = false;  // only those of queries and keys
  bool fuses_gate = false;
  bool fuses_rope = false;
};

// Whether each projection of the experts is one bare parameter, which bitsandbytes and "all-linear" do not see.
inline bool has_fused_experts(const Architecture& model, const ModelCode& code) {
  return model.experts.count > 0 && (model.experts.always_fused || code.experts != ModelCode::Experts::looped);
}

}  // namespace willfit
