// A mixture of experts: a router, the experts that it chooses among, and those that every token passes.
#pragma once

#include "models/blocks/experts.h"

namespace willfit {

struct Routing {
  enum class Scores : uint8_t {
    softmax,            // over all experts, in fp32
    softmax_of_chosen,  // gpt-oss and Granite
    sigmoid,            // DeepSeek-V3's, which chooses by the scores plus a correction bias, within the best groups
    root_of_softplus,   // DeepSeek-V4's, which autocast widens
  };

  Scores scores = Scores::softmax;
  const char* name = "gate";
  bool biased = false;
  bool in_float = false;   // it widens its input and its weight, and its routing weights are never cast back
  bool has_table = false;  // of each token id's experts, so that the scores only weigh them
};

struct MixtureParts {
  Routing router = {};
  ExpertParts experts = {};
  Slot shared = nullptr;
  bool gates_shared = false;  // as Qwen's `shared_expert` is, by `shared_expert_gate`; otherwise `shared_experts`
};

// With `Experts::latent` it projects the tokens to that width and back, as Nemotron does.
Slot mixture_of_experts(const Blueprint& plan, MixtureParts parts = {});

// Qwen's: a gated MLP of `Experts::shared`, behind a sigmoid.
Slot mixture_with_gated_shared_expert(const Blueprint& plan);

}  // namespace willfit
