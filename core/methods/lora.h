#pragma once

#include <string>
#include <vector>

#include "models/causal_lm.h"

namespace willfit {

// PEFT's LoraConfig. A name matches the end of a module's dotted path.
struct Lora {
  // What becomes of a target that names a projection of fused experts.
  enum class FusedExperts : uint8_t {
    skipped,
    delta_then_sum,  // the whole update is built, and added to the weight
    one_product,
  };

  // Axolotl's and Unsloth's kernels, by the projections that they serve.
  struct Kernels {
    bool mlp = false;
    bool qkv = false;
    bool output = false;
    bool add_in_place = false;
  };

  int64_t rank = 16;
  int64_t rotated_block = 0;     // OFT, in place of an update of low rank
  bool starts_from_svd = false;  // LoftQ
  bool dropout = false;
  bool decomposes = false;          // DoRA
  bool reuses_base_result = false;  // in DoRA without dropout
  bool spares_magnitudes = false;   // when the adapters are cast
  bool is_saved = false;            // its settings are those of a file
  bool all_linear = false;
  std::vector<std::string> targets;
  std::vector<std::string> paths;              // sorted: what a regular expression matched
  std::vector<std::string> target_parameters;  // of fused experts
  std::vector<std::string> modules_to_save;
  bool offloads_originals = false;  // of those
  bool skips_vision = false;
  bool skips_language = false;
  Kernels kernels;
  bool adapters_in_float = true;  // otherwise in the dtype of an unquantised base
  FusedExperts fused_experts = FusedExperts::skipped;
  bool knows_old_expert_names = false;  // of this model type; otherwise only `target_parameters` reaches them
  bool all_linear_covers_fused_experts = false;
};

inline constexpr std::string_view magnitudes_name = "lora_magnitude_vector";

// What the targets matched.
struct LoraCoverage {
  int64_t linears = 0;
  int64_t fused_experts = 0;
  bool head = false;
};

// `get_peft_model`: freezes the model, and wraps its targets. The new parameters are not yet on the card.
LoraCoverage apply_lora(CausalLm& model, const Lora& options);

// `merge_and_unload`: builds each update whole beside its weight, and adds it in.
// Weights that are on the host end in `memory`.
void merge_adapters(CausalLm& model, Memory& memory);

}  // namespace willfit
