#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"

namespace willfit {

// A whole model on each rank. With several ranks this is DDP.
struct Replicas {
  int64_t bucket_bytes = 25 * MiB;
  bool reduces = true;  // not where all ranks share one copy by tensor parallelism
};

// `device_map="auto"`: one process, whose layers are dealt out over several cards.
struct DeviceMap {
  std::vector<int64_t> free_bytes;  // of each card
  size_t watched = 0;               // the card that the run reports on
};

// DeepSpeed. Sizes are in elements, and the defaults are its own.
struct Zero {
  int stage = 2;
  DType dtype = DType::bfloat16;   // of every floating parameter
  bool suspends_autocast = false;  // one that is open around the engine
  bool overlaps = false;
  bool contiguous_gradients = true;
  int64_t reduce_bucket = 500'000'000;
  bool offloads_optimizer = false;
  bool pins_optimizer = false;

  // Stage 0.
  bool has_own_adam = false;
  bool has_bfloat16_wrapper = true;

  // Stages 1 and 2.
  bool clones_partition_on_card = false;   // on its way to the host
  bool buckets_wait_for_gradient = false;  // otherwise they come when backward begins

  // Stage 3.
  bool offloads_parameters = false;
  bool pins_parameters = false;
  int64_t prefetch_bucket = 50'000'000;
  int64_t persistence_threshold = 100'000;
  int64_t max_live = 1'000'000'000;
  int64_t max_reuse_distance = 1'000'000'000;
  int64_t sub_group = 1'000'000'000;
  bool gathers_to_save = false;
  bool reference_has_optimizer = false;  // its engine is given the same config

  bool splits_master_at_stage_0() const { return has_bfloat16_wrapper && dtype == DType::bfloat16; }
};

struct Fsdp {
  enum class Wrap : uint8_t { nothing, layers, by_size };
  enum class Prefetch : uint8_t { off, before_backward, after_backward };

  int version = 1;
  Wrap wrap = Wrap::layers;
  int64_t least_parameters = 0;    // of a unit, by size
  bool wraps_adapters = false;     // PEFT's policy makes a unit of each
  bool wraps_embeddings = false;   // an untied embedding is a unit, and so are the last norm and the head
  bool wraps_head_alone = false;   // without that norm, which Accelerate cannot find under PEFT
  bool wraps_checkpoints = false;  // a layer's checkpoint lies inside its unit
  bool shards = true;              // otherwise NO_SHARD
  bool within_node = false;        // HYBRID_SHARD
  int64_t group = 0;               // the same over this many ranks
  int64_t expert_group = 0;        // over which stacked experts are sharded, if not the same
  bool ignores_experts = false;    // where that is one rank, they are not gathered either
  bool starts_empty = false;       // the model is built on the meta device, and only shards are filled
  bool loss_is_outside = false;    // the root's backward then begins at the head
  bool reshards = true;            // after forward
  bool reshards_last_layer = true;
  bool reshards_head = false;  // where it is a unit alone
  bool reshards_root = false;
  bool frees_last_gather_first = false;  // in forward, before the next is copied out
  Prefetch backward_prefetch = Prefetch::off;
  bool forward_prefetch = false;
  std::optional<DType> compute_dtype;  // mixed precision
  bool widens_trained = false;         // their shards are kept in fp32
  bool reduces_in_float = false;
  bool reduces_every_micro_batch = false;
  bool keeps_gradients = false;  // between steps: they are zeroed, not dropped
  bool offloads = false;
  bool saves_whole = true;  // FULL_STATE_DICT
};

// Tensor parallelism on DTensor, beneath any other way to spread the job.
struct TensorSplit {
  int64_t ranks = 1;
  bool splits_tokens = false;  // outside attention and the MLPs: sequence parallelism
  bool splits_loss = false;    // otherwise the logits are gathered
};

// How the job is spread. Ranks are alike, and the first of them is simulated.
struct Parallelism {
  int64_t ranks = 1;
  int64_t ranks_on_node = 1;
  std::variant<Replicas, DeviceMap, Zero, Fsdp> kind;
  TensorSplit tensor;

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
};

}  // namespace willfit
