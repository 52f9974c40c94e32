#pragma once

#include "parallel/strategy.h"

namespace willfit {

// DeepSpeed's engine and its ZeRO optimizers.
std::unique_ptr<Strategy> zero0(const Zero& options, CausalLm& model, Process& process);
std::unique_ptr<Strategy> zero1_or_2(const Zero& options, CausalLm& model, Process& process);
std::unique_ptr<Strategy> zero3(const Zero& options, CausalLm& model, Process& process);

}  // namespace willfit
