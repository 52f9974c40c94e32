#pragma once

#include <string>
#include <vector>

#include "engines/vllm_options.h"
#include "models/architecture.h"
#include "tensor/layout.h"

namespace willfit {

// Part of what vLLM's "Model loading took" counts.
struct EngineWeight {
  std::string name;
  Layout layout;
  bool is_the_models = true;  // otherwise a LoRA slot or a rotary table
  bool is_in_layer = false;
};

// One rank's, by transformers' names. vLLM joins some of these matrices, which changes no size.
std::vector<EngineWeight> list_engine_weights(const Vllm& options, const Architecture& model);

// Of the whole model.
int64_t count_parameters(const Architecture& model);

}  // namespace willfit
