#pragma once

#include <vector>

#include "parallel/strategy.h"

namespace willfit {

// Trainer's two groups, with weight decay and without, less an empty one.
std::vector<std::vector<Parameter>> trained_groups(CausalLm& model);

// What stages 1 to 3 share: a flat fp32 master copy of this rank's partition of each group of parameters.
class ZeroBase : public Strategy {
 public:
  ZeroBase(const Zero& options, CausalLm& spread, Process& rank) : Strategy(spread, rank), zero(options) {}

  void resume() override;
  std::vector<Tensor> optimizer_state() const override;
  std::vector<Tensor> loose_weights() const override;
  std::vector<Tensor> moments() const override;

 protected:
  struct Master {
    Tensor weights;
    Optimizer optimizer;
  };

  // Where the optimizer's tensors lie, and those of them that the card writes to.
  Memory& optimizer_memory() const;
  Memory& transfer_memory() const;

  void add_master(const Tensor& weights, const OptimizerOptions& options);
  // The norm of a gradient is taken from an fp64 copy.
  void take_norm(int64_t elements) const;
  // Joins the gradients, widens them, and runs the optimizer. `joins` is false for a single tensor.
  void widen_gradient(const Master& master, bool joins) const;
  void update(Master& master) const;

  const Zero& zero;
  std::vector<Master> masters;
};

}  // namespace willfit
