// NeMo AutoModel, through which NeMo RL and verl train on DTensor.
#pragma once

#include <string>

#include "frameworks/reader.h"

namespace willfit {

// Deals the experts out among `ranks`, which the setting gave. The job must have its FSDP2.
void deal_experts(Reader& reader, const Named& setting, int64_t ranks, ModelCode::Dealing::Kind kind);

// Where the settings of AutoModel's own mixtures lie. The prefixes end in a dot.
struct AutomodelKeys {
  std::string expert_ranks;
  std::string backend;       // BackendConfig
  std::string parallelizer;  // MoEParallelizerConfig
};

// With expert parallelism, AutoModel has its own layers, sharding and checkpoints. Call it once FSDP2 and checkpointing
// are read. `dispatcher` is the default.
void read_automodel_experts(Reader& reader, const AutomodelKeys& keys, const std::string& dispatcher);

// Transformer Engine's FusedAdam, whose keywords lie below `prefix`.
void read_engine_adam(Reader& reader, const std::string& prefix);

}  // namespace willfit
