#pragma once

#include <memory>
#include <vector>

#include "parallel/strategy.h"

namespace willfit {

// One card, or DistributedDataParallel.
class Replicated : public Strategy {
 public:
  Replicated(const Replicas& options, CausalLm& spread, Process& rank) : Strategy(spread, rank), options_(options) {}

  void prepare(const OptimizerOptions* optimizer) override;
  void resume() override;
  std::vector<Tensor> loose_weights() const override;
  std::vector<Tensor> moments() const override { return optimizer_ ? optimizer_->state() : std::vector<Tensor>(); }
  void backward(const Tensor& loss, bool is_last) override;
  void step(bool clips) override;
  void save(const Saving& saving) override;

 private:
  void broadcast_model() const;
  void make_buckets(const std::vector<Parameter>& trained);

  Replicas options_;
  std::unique_ptr<Optimizer> optimizer_;
  std::vector<Tensor> buckets_;
  const std::function<void()> step_in_backward_ = [this] { optimizer_->step_if_in_backward(); };
};

}  // namespace willfit
