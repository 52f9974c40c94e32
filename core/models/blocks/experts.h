#pragma once

#include "models/blocks/mlp.h"

namespace willfit {

// One projection of all experts, in a single [experts, out, in] parameter. Calling it gives the weight to use.
class ExpertWeights : public Module {
 public:
  ExpertWeights(const Blueprint& plan, int64_t in, int64_t out);

  const Layout whole;  // of the weight that a call gives

 protected:
  explicit ExpertWeights(const Layout& layout) : whole(layout) {}

  Tensor forward(const Tensor& x, Pass& pass) override;
};

// A router and its experts, looped or grouped as the release does it. Tokens are dealt out evenly.
// `names` are those of a looped expert's projections.
Slot mixture_of_experts(const Blueprint& plan, const MlpNames& names);

}  // namespace willfit
