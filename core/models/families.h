#pragma once

#include <span>
#include <string_view>

#include "models/config.h"

namespace willfit {

// A `model_type` of transformers. Its file in families/ reads the config and puts the blocks together.
struct Family {
  std::string_view type;
  Architecture (*read)(const ModelConfig&);
};

std::span<const Family> families();

// Refuses a type, or a kind of checkpoint, that is not modelled.
Architecture read_architecture(const ModelConfig& config);

Architecture read_gemma2(const ModelConfig& config);
Architecture read_gemma3(const ModelConfig& config);
Architecture read_gemma3_text(const ModelConfig& config);
Architecture read_gpt2(const ModelConfig& config);
Architecture read_gpt_bigcode(const ModelConfig& config);
Architecture read_llama(const ModelConfig& config);
Architecture read_mistral(const ModelConfig& config);
Architecture read_mixtral(const ModelConfig& config);
Architecture read_phi3(const ModelConfig& config);
Architecture read_qwen2(const ModelConfig& config);
Architecture read_qwen2_5_vl(const ModelConfig& config);
Architecture read_qwen2_vl(const ModelConfig& config);
Architecture read_qwen3(const ModelConfig& config);
Architecture read_qwen3_moe(const ModelConfig& config);

}  // namespace willfit
