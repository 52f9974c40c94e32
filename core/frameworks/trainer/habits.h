#pragma once

#include <string_view>

#include <array>
#include "loops/job.h"
#include "settings/stack.h"

namespace willfit {

// How transformers, PEFT, bitsandbytes and torch behave at some versions. The defaults are those of early 2024.
struct TrainerHabits {
  // Defaults of settings. A framework on top of Trainer may change them.
  std::string_view dtype_key = "torch_dtype";
  std::string_view dtype = "float32";
  std::string_view quantized_dtype = "float16";
  std::string_view optimizer = "adamw_torch";
  int64_t batch_size = 8;
  bool bf16 = false;
  bool packs_as_dtype = false;  // 4-bit weights pass for the dtype that was asked for
  bool checkpointing = false;
  bool reentrant = true;
  std::string_view attention = "sdpa";

  ModelCode code;
  Loss loss;
  Loss::Balancing balancing = Loss::Balancing::all_layers_at_once;
  std::optional<Loading::WarmUp> warm_up;
  bool warms_up_for_quantizers = false;
  bool has_sdpa = true;
  bool audio_tower_has_sdpa = true;  // otherwise it must not be asked for by name
  bool flash_needs_sinks = false;    // which FlashAttention-2 leaves out
  std::string_view odd_linear;       // a subclass of Linear that PEFT wraps as a plain one, which then fails
  bool checkpointing_works = true;
  bool config_sets_cache = true;  // otherwise Trainer's own `use_cache` does
  bool checkpointing_clears_use_cache = false;
  bool caches_in_training = true;
  bool caches_under_checkpointing = false;
  bool cache_is_an_output = true;
  bool generates_with_fixed_cache = false;
  bool fetches_whole_step = false;
  bool checkpointing_enables_input_gradients = false;
  bool embeddings_keep_32_bit_state = false;

  Lora lora{.adapters_in_float = false};
  bool has_default_lora_targets = true;
  bool upcast_empties_cache = false;
  Quantization quantization;
  bool unpacks_checkpoints = false;        // of MXFP4 and FP8, unless told otherwise
  bool drops_second_quantization = false;  // of a checkpoint that comes quantised
  int64_t block_of_4_bit_state = 128;

  bool maps_checkpoint = false;
  int64_t file_bytes = 5'000'000'000;

  Zero zero;
  Fsdp fsdp;
  int fsdp_version = 1;  // of Trainer's own setting
  bool fsdp_wraps_by_default = false;
  std::array<bool, 2> fsdp_widens{};       // trained shards under mixed precision, for each version
  bool refuses_two_checkpointings = true;  // FSDP's and the model's
  bool fsdp2_has_no_sync = false;
  bool fsdp2_wraps_embeddings = false;
  bool fsdp2_reshards_root = false;
  bool fsdp2_checkpoints_whole_layers = false;

  bool has_fused_default = false;  // torch is new enough for transformers to prefer its fused AdamW
  bool has_grouped_sdpa = false;
  bool keeps_blas_workspace = true;
  int64_t blas_lt_workspace = MiB;
  bool prefers_oldest_segment = false;
  bool mean_backward_is_a_view = false;
};

TrainerHabits trainer_habits(const Stack& stack, std::string_view model_type);

}  // namespace willfit
