// The routed experts of a mixture, looped, grouped or batched as the release of transformers runs them.
#pragma once

#include <functional>

#include "models/blocks/mlp.h"

namespace willfit {

// One projection of all experts, in a single [experts, out, in] parameter. Calling it gives the weight to use.
class ExpertWeights : public Module {
 public:
  ExpertWeights(const Blueprint& plan, int64_t in, int64_t out);

  // A packed weight's kernel takes the sorted rows instead, and gives their product.
  enum class Kernel : uint8_t { none, product, with_activation };

  const Layout whole;  // of the weight that a call gives
  Kernel kernel = Kernel::none;

 protected:
  explicit ExpertWeights(const Layout& layout) : whole(layout) {}

  Tensor forward(const Tensor& x, Pass& pass) override;
};

// What `Architecture::Experts` leaves open.
struct ExpertParts {
  enum class Gate : uint8_t {
    plain,        // act(gate) * up
    clamped,      // DeepSeek-V4 limits both first
    interleaved,  // gpt-oss: alternate columns, limited, and (up + 1) * gate * sigmoid(gate)
  };

  Gate gate = Gate::plain;
  bool biased = false;
  bool sorts_tokens = false;            // DeepSeek-V2's loop: one copy of the tokens, in the experts' order
  bool runs_all_on_all = false;         // Llama 4's, where the routing weights scale the input
  std::function<Slot()> one = nullptr;  // an expert where each is a module; by default a gated MLP
};

// Run the module through `call_experts`.
Slot routed_experts(const Blueprint& plan, const ExpertParts& parts = {});

// `x` is [tokens, width] and `weights` [tokens, chosen].
Tensor call_experts(Module& experts, const Tensor& x, const Tensor& weights, Pass& pass);

}  // namespace willfit
