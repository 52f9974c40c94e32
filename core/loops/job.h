#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "device/context.h"
#include "host/loaders.h"
#include "loops/generation.h"
#include "loops/turns.h"
#include "methods/checkpointing.h"
#include "methods/compilation.h"
#include "methods/log_probs.h"
#include "methods/lora.h"
#include "methods/losses.h"
#include "methods/optimizer.h"
#include "methods/packed_layers.h"
#include "methods/policy_head.h"
#include "methods/precision.h"
#include "methods/quantization.h"
#include "methods/tiled_mlp.h"
#include "methods/token_metrics.h"
#include "methods/torchao.h"
#include "models/architecture.h"
#include "parallel/strategy.h"
#include "tensor/autograd.h"

namespace willfit {

namespace megatron {
struct Options;
}

// How the model reaches the card, and what is done to it before training.
struct Loading {
  // transformers first takes and frees one large block, so that the weights need no further segments.
  struct WarmUp {
    bool sized_as_packed = false;  // by the quantised weights; otherwise by the weights in `dtype`
    int64_t divisor = 1;
    double share_of_free = 1;  // the block's size, before the division, is capped by what is free
    int64_t margin = 0;
  };

  // Where the weights are until the trainer starts.
  enum class Place : uint8_t {
    host,        // of every rank
    first_rank,  // on its host; the others have empty tensors
    card,        // with a device map
    shards,      // zero.Init
  };

  DType dtype = DType::float32;
  Place place = Place::host;
  bool from_checkpoint = true;
  bool maps_checkpoint = false;  // on the host, unless the weights are cast
  std::optional<WarmUp> warm_up;
  std::optional<Quantization> quantization;  // by bitsandbytes
  std::optional<PackedLoading> packed;       // by another tool, in the checkpoint
  Upcast upcast = Upcast::none;
  bool empties_cache_after_upcast = false;
  bool widens_embeddings_and_norms = false;  // first of all, as Axolotl does
  bool narrows_them_again = false;           // before the adapters are added
  bool upcasts_again = false;                // as the trainer adds the adapters
  bool returns_embeddings_to_bfloat16 = false;
  std::optional<DType> trained_dtype;
  bool empties_cache_at_end = false;
  double share_maybe_unpacked = 0;  // of the quantised weights, where the checkpoint was not seen

  bool keeps_packed() const { return packed && packed->weights == PackedLoading::Weights::kept; }
  bool is_quantized() const { return quantization || keeps_packed(); }
};

// The rows of data, as far as they bear on memory.
struct Rows {
  int64_t tokens = 0;        // in the longest, with its image. In a job that generates, the prompt's
  int64_t image_tokens = 0;  // 0 for text alone
  int64_t pad_to_multiple_of = 1;
  bool packed = false;     // positions mark the documents, and there is no attention mask
  bool flattened = false;  // a micro batch is joined into one row
  bool fill_cap = false;   // documents are joined until a row is full
  bool may_differ = true;  // in length; otherwise the data is cut into equal blocks
  // Simulates rows that do differ: the first step's are half as long, and every micro batch has a shorter one.
  bool uneven = false;
};

struct Evaluation {
  enum class Keeps : uint8_t { loss, logits, token_ids };

  int64_t batch_size = 8;
  Keeps keeps = Keeps::loss;
  int64_t batches_kept = 1;  // before their predictions move to the host
  bool uses_cache = false;
};

// Training on preferences. One forward pass holds a batch's chosen and rejected rows, except in KTO.
struct Preference {
  enum class Kind : uint8_t {
    pairs,     // DPO, IPO, ORPO, CPO and SimPO
    unpaired,  // KTO: single rows, and a pass over mismatched ones for the KL term
    reward,
  };
  enum class Reference : uint8_t { none, adapters_off, second_model };
  enum class Head : uint8_t { whole_logits, tiles, fused_pairs };

  Kind kind = Kind::pairs;
  Reference reference = Reference::second_model;
  bool precomputes_reference = false;
  Head head = Head::whole_logits;
  LogProbs log_probs = LogProbs::whole;
  bool widens_logits = false;
  bool shifts_logits = true;  // leaves out the last token's
  bool copies_shifted = false;
  bool adds_chosen_loss = false;  // the language model's, on the chosen rows
  bool keeps_logits = false;      // of both passes, to the end of the loss
  bool copies_logits_to_log = false;
  bool logs_entropy = false;
  bool returns_hidden_states = false;
  bool passes_apart = false;          // a reward model takes the chosen rows, then the rejected ones
  std::optional<DType> own_autocast;  // around the whole loss
};

// A loop that takes logits from the model, and makes the loss outside it: torchtune's and torchtitan's.
struct OuterLoss {
  int64_t chunks = 0;  // along the tokens, each made fp32 by itself; 0 for whole logits
  bool widens_in_model = false;
  bool shifts_logits = false;   // into a copy, which lives until the next is made
  bool divides_logits = false;  // in DPO, by a temperature of 1
  bool makes_block_mask = false;
  bool runs_backward_by_chunk = false;  // through the head, before the next chunk has logits
  bool holds_chunk_logits = false;      // until then. The gradient of the hidden states is then collected in fp32
};

// What will really run, in no framework's words. Package versions have become behaviours by now.
struct Job {
  Architecture architecture;
  int64_t whole_parameters = 0;  // where a rank builds only its part of the model
  ModelCode code;
  CudaSetup cuda;
  Parallelism parallelism;
  SequenceSplit sequence;
  Loading loading;
  std::optional<Lora> lora;
  std::optional<std::vector<std::string>>
      trained_paths;  // sorted: the modules or parameters that train, where not all do
  bool freezes_vision = false;
  bool frozen_layers_have_state = false;  // of the optimizer, from when it was their turn to train
  std::optional<Preference> preference;
  std::optional<Grpo> grpo;
  std::optional<OuterLoss> recipe;
  std::shared_ptr<const Job> teacher;    // of a recipe
  std::optional<Turns> turns;            // in place of Trainer. A rank's rows in one update are then the accumulation
  std::optional<PolicyHead> policy;      // of a role, in place of the loss
  std::optional<Generation> generation;  // in place of training
  // In place of transformers' model and Trainer. Only the architecture, the rows and the batches count beside it.
  std::shared_ptr<const megatron::Options> megatron;
  int64_t stage = 0;  // of its pipeline: the one that is simulated

  std::optional<DType> autocast;  // Accelerate's: around the model, whose outputs it then makes fp32
  Checkpointing checkpointing = Checkpointing::off;
  Selection selection;
  bool checkpoints_inside_layers = false;
  enum class Offloads : uint8_t { nothing, checkpoints, saved_tensors } offloads = Offloads::nothing;
  bool keeps_offload_buffer = false;    // one layer's input, on the card for good
  bool keeps_unpacking_buffer = false;  // as large as the largest quantised weight
  bool inputs_require_grad = false;
  bool uses_cache = false;
  bool cache_is_an_output = false;  // a tuple, which Accelerate makes fp32 too
  MlpTiles mlp_tiles;
  Compilation compilation;
  Loss loss;
  TokenMetrics metrics;
  OptimizerOptions optimizer;
  bool clips = true;

  Rows rows;
  Loaders loaders;
  int64_t batch_size = 8;
  int64_t rows_in_example = 1;  // such as a query's documents
  int64_t accumulation = 1;
  bool fetches_whole_step = false;  // all micro batches of a step come to the card at once
  bool empties_cache_each_step = false;
  std::optional<Evaluation> evaluation;

  Rounding rounding = Rounding::none;
  bool rounds_in_head = false;

  bool trains = true;
  bool resumes = false;
  bool saves = true;
  Saving saving;
  bool merges_adapters = false;  // at the end
  bool converts_to_gguf = false;

  // What `bf16` or `fp16` asks for, whoever carries it out.
  std::optional<DType> mixed_dtype() const {
    const auto* zero = parallelism.as<Zero>();
    return zero && is_half(zero->dtype) ? zero->dtype : autocast;
  }

  // Dynamo stops at hooks, at other libraries' kernels and at shapes that depend on the data.
  bool may_break_graphs() const {
    const bool is_sharded = parallelism.as<Zero>() || parallelism.as<Fsdp>() || parallelism.as<DeviceMap>();
    const bool has_foreign_kernels = loading.is_quantized() || !architecture.scan_package.empty();
    return compilation.is_on() &&
           (has_foreign_kernels || architecture.experts.count > 0 || rows.image_tokens > 0 ||
            (compilation.extent == Compilation::Extent::model &&
             (is_sharded || checkpointing != Checkpointing::off || code.attention == AttentionKind::flash)));
  }

  bool has_second_model() const {
    return loss.weighting == Loss::Weighting::anchored ||
           (preference && preference->reference == Preference::Reference::second_model) ||
           (grpo && grpo->reference == Grpo::Reference::second_model);
  }
  int64_t new_tokens() const {
    if (grpo) return grpo->rollout.new_tokens;
    if (turns) return turns->new_tokens;
    return generation ? generation->new_tokens : 0;
  }

  // In one forward pass, for a batch of this size.
  int64_t rows_of(int64_t size) const {
    return preference && preference->kind != Preference::Kind::unpaired ? 2 * size : rows_in_example * size;
  }
};

}  // namespace willfit
