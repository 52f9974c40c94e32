#pragma once

#include "models/causal_lm.h"

namespace willfit {

class ExpertWeights;
struct WeightFormat;

// What transformers makes of a checkpoint that comes quantised, other than by bitsandbytes.
struct PackedLoading {
  enum class Weights : uint8_t {
    kept,
    unpacked,               // on the way to the card
    unpacked_on_first_use,  // compressed-tensors. Its scales stay
  };

  Weights weights = Weights::kept;
  bool keeps_packed_copy = false;      // beside the unpacked weight
  bool unpacks_mxfp4_on_card = false;  // later releases turn to the host when the card is full
};

// Replaces the modules that `model.architecture.packing` names. Call it before the model is placed on the card.
void load_packed(CausalLm& model, const PackedLoading& options);

// Fused experts that stay in that format, and are unpacked a few at a time.
Slot stored_experts(const ExpertWeights& original, const WeightFormat& format);

}  // namespace willfit
