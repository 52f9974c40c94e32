// The keys that DeepSeek's models share with those that follow their design.
#pragma once

#include "models/blocks/indexer.h"
#include "models/config.h"

namespace willfit {

struct DeepSeekExperts {
  int64_t count = 256;
  int64_t chosen = 8;
  int64_t intermediate = 2048;
  int64_t shared = 1;
  int64_t dense_layers = 3;
};

void read_deepseek_experts(const ModelConfig& config, Architecture& model, const DeepSeekExperts& defaults);

IndexerShapes read_indexer(const ModelConfig& config, const Architecture& model, const IndexerShapes& defaults);

// A list with one of the `allowed` names for each layer, or none if the config lacks the key.
std::vector<std::string> read_layer_kinds(const ModelConfig& config, std::string_view key, int64_t layers,
                                          std::string_view allowed);

}  // namespace willfit
