#pragma once

#include <memory>
#include <vector>

#include "parallel/strategy.h"

namespace willfit {

// What both versions of FSDP share: shards that the optimizer sees, on the card or the host, and saving them.
class FsdpBase : public Strategy {
 public:
  FsdpBase(const Fsdp& options, int64_t shard_count, CausalLm& spread, Process& rank)
      : Strategy(spread, rank), fsdp(options), shards(shard_count) {}

  void resume() override;
  std::vector<Tensor> optimizer_state() const override {
    return optimizer_ ? optimizer_->state() : std::vector<Tensor>();
  }
  bool reduces_only_last() const override { return !fsdp.reduces_every_micro_batch; }
  void step(bool clips) override;
  void save(const Saving& saving) override;

 protected:
  Memory& shard_memory() const { return fsdp.offloads ? process.host.pinned() : runtime.context(); }
  DType shard_dtype(const Parameter& parameter) const;
  DType compute_dtype(const Parameter& parameter) const;
  // Leaves the parameter without memory, in the dtype in which it is gathered.
  void hollow_out(const Parameter& parameter, DType dtype);
  void place_buffers() const;
  void make_optimizer(const OptimizerOptions* options);
  void gradients_are_ready() const { optimizer_->step_if_in_backward(); }

  const Fsdp& fsdp;
  const int64_t shards;
  std::vector<Parameter> trained_shards;
  bool reduces = true;  // in this micro batch
  int64_t largest_unit_bytes = 0;

 private:
  std::unique_ptr<Optimizer> optimizer_;
  int64_t whole_bytes_ = 0;  // as a full state dict has them
  int64_t trained_bytes_ = 0;
};

}  // namespace willfit
