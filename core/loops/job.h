#pragma once

#include <cstdint>
#include <optional>

#include "device/context.h"
#include "methods/lora.h"
#include "methods/losses.h"
#include "methods/optimizer.h"
#include "methods/precision.h"
#include "methods/quantization.h"
#include "methods/token_metrics.h"
#include "models/architecture.h"
#include "tensor/autograd.h"

namespace willfit {

// How the model reaches the card, and what is done to it before training.
struct Loading {
  // transformers first takes and frees one large block, so that the weights need no further segments.
  struct WarmUp {
    bool sized_as_packed = false;  // by the quantised weights; otherwise by the weights in `dtype`
    int64_t divisor = 1;
    double share_of_free = 1;  // the block's size, before the division, is capped by what is free
    int64_t margin = 0;
  };

  DType dtype = DType::float32;
  bool straight_to_card = false;  // with a device map; otherwise it is moved after the adapters are added
  std::optional<WarmUp> warm_up;
  std::optional<Quantization> quantization;
  Upcast upcast = Upcast::none;
  bool empties_cache_after_upcast = false;
  bool returns_embeddings_to_bfloat16 = false;
  std::optional<DType> trained_dtype;
};

// The rows of data, as far as they bear on memory.
struct Rows {
  int64_t tokens = 0;  // in the longest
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

// What will really run, in no framework's words. Package versions have become behaviours by now.
struct Job {
  Architecture architecture;
  ModelCode code;
  CudaSetup cuda;
  Loading loading;
  std::optional<Lora> lora;

  std::optional<DType> autocast;  // Accelerate's: around the model, whose outputs it then makes fp32
  Checkpointing checkpointing = Checkpointing::off;
  bool inputs_require_grad = false;
  bool uses_cache = false;
  bool cache_is_an_output = false;  // a tuple, which Accelerate makes fp32 too
  Loss loss;
  TokenMetrics metrics;
  OptimizerOptions optimizer;
  bool clips = true;

  Rows rows;
  int64_t batch_size = 8;
  int64_t accumulation = 1;
  bool fetches_whole_step = false;  // all micro batches of a step come to the card at once
  bool empties_cache_each_step = false;
  std::optional<Evaluation> evaluation;
};

}  // namespace willfit
