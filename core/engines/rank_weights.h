#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engines/deployment.h"
#include "models/architecture.h"
#include "parallel/process.h"

namespace willfit {

// Part of what an engine's log gives as the size of the loaded model.
struct EngineWeight {
  std::string name;
  Layout layout;
  bool is_the_models = true;  // otherwise a LoRA slot, a rotary table or the draft's
  bool is_in_layer = false;
  bool is_draft = false;
};

// What a step must know of the layers, and only their matrices show. Widths are those on one rank.
struct LayerShapes {
  bool has_gated_mlp = false;
  int64_t expanded_latent = 0;     // the keys and values that latent attention makes of one token
  int64_t recurrent_input = 0;     // all that a recurrent layer projects a token to
  int64_t recurrent_output = 0;    // what it projects back
  bool has_delta_rule = false;     // otherwise it is Mamba, with one input projection
  bool has_mxfp4_experts = false;  // their kernels keep no workspace, and they are repacked as they load
  bool quantizes_inputs = false;
};

// One rank's part of the model's module tree, by transformers' names. Engines join some of these matrices, which
// changes no size.
struct RankWeights {
  std::vector<EngineWeight> list;
  LayerShapes shapes;
};

struct WeightHabits {
  bool unpacks_scales = false;  // of bitsandbytes' weights, to float32
  bool rotates_in_float = false;
};

RankWeights weights_on_rank(const Deployment& options, const Architecture& model, WeightHabits habits);

// An engine's weights, once they are loaded.
class LoadedWeights {
 public:
  // `engine` starts each name in a trace.
  LoadedWeights(const Deployment& options, Process& process, const char* engine)
      : options_(options), process_(process), engine_(engine) {}

  void load(const EngineWeight& weight);
  void move_to_host();
  void release();
  void bring_back();
  // Where what can sleep is allocated.
  Memory& lasting_memory() const;

 private:
  const Deployment& options_;
  Process& process_;
  const char* engine_;
  std::vector<Tensor> on_card_;
  std::vector<Tensor> offloaded_;
  int64_t offloaded_bytes_ = 0;
};

// Whether tensor parallelism can spread the model over this many cards.
bool splits_evenly(const Architecture& model, int64_t cards);

inline int64_t layers_on_rank(const Deployment& options, const Architecture& model) {
  return ceil_div(model.layers, options.pipeline_parallel);
}

}  // namespace willfit
