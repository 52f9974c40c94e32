#pragma once

#include "methods/lora.h"
#include "methods/quantization.h"

namespace willfit {

// A module with an update of low rank beside its frozen base.
class Adapted : public Module {
 public:
  Layout update;  // as large as the weight, and in the adapters' dtype
};

// How a linear with an adapter is computed.
enum class LoraKernel : uint8_t {
  none,
  saving_input,
  recomputing_input,  // the MLP's down projection, whose input backward makes again from gate and up
};

struct LoraShape {
  int64_t in = 0;
  int64_t out = 0;
  LoraBase base = LoraBase::plain;
};

Slot lora_linear(Slot base, const Lora& options, const LoraShape& shape, LoraKernel kernel);
Slot rotated_linear(Slot base, int64_t block, const LoraShape& shape);
// `base` is an ExpertWeights.
Slot lora_experts(Slot base, const Lora& options, int64_t rank);

}  // namespace willfit
