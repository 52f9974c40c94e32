// LoRA on Megatron's linears: mcore_bridge/tuners/lora.py, and Megatron-Bridge's peft/lora.py.
#pragma once

#include <string_view>

#include "megatron/linear.h"

namespace willfit::megatron {

// The linear of this name, with an adapter if the job gives it one.
Slot make_linear(Rank& rank, std::string_view name, const Linear::Plan& plan);

// Whether the parameter at this dotted path stays as it is while the adapters train.
bool is_frozen(const Adapters& adapters, std::string_view path);

}  // namespace willfit::megatron
