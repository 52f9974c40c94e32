// Each reads the `vision_config` of a model's config, and says how its tower and projector are built.
#pragma once

#include "models/config.h"

namespace willfit {

Architecture::Vision read_qwen2_tower(const ModelConfig& config);
Architecture::Vision read_qwen2_5_tower(const ModelConfig& config);
Architecture::Vision read_qwen3_tower(const ModelConfig& config);  // also Qwen3.5's
Architecture::Vision read_gemma3_tower(const ModelConfig& config);
Architecture::Vision read_gemma4_tower(const ModelConfig& config);
Architecture::Vision read_llava_tower(const ModelConfig& config);
Architecture::Vision read_mistral3_tower(const ModelConfig& config);
Architecture::Vision read_mllama_tower(const ModelConfig& config);
Architecture::Vision read_llama4_tower(const ModelConfig& config);

// Makes a language model part of one that takes images. The outer config decides whether the head is tied.
Architecture with_tower(Architecture text, const ModelConfig& config, Architecture::Vision vision);

// A list of layer numbers, each below `layers`.
std::vector<int64_t> read_layer_list(const ModelConfig& config, std::string_view key, std::vector<int64_t> otherwise,
                                     int64_t layers);

// For the parts of a tower, which are built only for a model that has one.
const Architecture::Vision& vision_of(const Blueprint& plan);

}  // namespace willfit
