#pragma once

#include "megatron/rank.h"
#include "models/module.h"

namespace willfit {
class Backward;
}

namespace willfit::megatron {

// Megatron's ColumnParallelLinear and RowParallelLinear, or Transformer Engine's Linear, LayerNormLinear and
// GroupedLinear. Inputs are [tokens, rows, width].
class Linear final : public Module {
 public:
  enum class Split : uint8_t { none, columns, rows };

  // The widths are this rank's.
  struct Plan {
    int64_t in = 0;
    int64_t out = 0;
    Split split = Split::none;
    bool has_bias = false;
    bool has_norm = false;    // before the product
    bool is_head = false;     // always Megatron's own layer, and never in FP8
    bool is_adapter = false;  // never in FP8
    int64_t experts = 0;      // a weight for each
  };

  // A head may be given the embedding's weight.
  Linear(Rank& rank, const Plan& plan, const Tensor& shared = {});

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override;

 private:
  void backward(Backward& step) const;
  void backward_frozen(Backward& step) const;
  Tensor gather(const Tensor& shard) const;
  Tensor weight_gradient(Backward& step) const;
  void cast_weights();
  double flops(const Shape& output) const;

  Rank& rank_;
  Plan plan_;
  bool is_fused_;  // Transformer Engine's
  bool is_fp8_;
  Tensor weight_;
  std::vector<Tensor> fp8_weights_;
};

// LayerNorm or RMSNorm in one kernel.
Slot make_norm(Rank& rank, int64_t width);

}  // namespace willfit::megatron
