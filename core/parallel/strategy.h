#pragma once

#include <memory>

#include "methods/optimizer.h"
#include "models/causal_lm.h"
#include "parallel/process.h"

namespace willfit {

// What a checkpoint holds.
struct Saving {
  bool adapters_only = false;
  bool with_optimizer = true;
  int64_t file_bytes = 5'000'000'000;  // the most in one file of weights
};

// How one model is spread and updated: a layer of hooks over the unchanged model. It must not outlive the model.
class Strategy {
 public:
  Strategy(CausalLm& spread, Process& rank) : model(spread), process(rank), runtime(rank.runtime) {}
  Strategy(const Strategy&) = delete;
  Strategy& operator=(const Strategy&) = delete;
  virtual ~Strategy() = default;

  // Brings the weights in as they load, where they do not stop on the host. `from_checkpoint` is false for random ones.
  virtual void load(bool /*from_checkpoint*/) { place_on_card(model, runtime); }
  // `accelerator.prepare`, once the methods are applied. A model that is only run has no optimizer.
  virtual void prepare(const OptimizerOptions* optimizer) = 0;
  virtual void resume() = 0;

  // Keeps the whole model on the card between these two, where it is sharded by parameter.
  virtual void gather_all() {}
  virtual void release_all() {}

  // Frees what a pass without a graph has left gathered.
  virtual void reshard() {}

  // This rank's part of each, for a job that moves them to the host while others use the card.
  virtual std::vector<Tensor> weight_shards() const { return {}; }
  virtual std::vector<Tensor> optimizer_state() const { return {}; }
  // What comes free when a trainer rebinds each parameter's data and each entry of the optimizer's `state`. DeepSpeed
  // keeps its flat buffers of trained weights, and its master weights.
  virtual std::vector<Tensor> loose_weights() const { return weight_shards(); }
  virtual std::vector<Tensor> moments() const { return optimizer_state(); }

  // Whether the last micro batch of a step differs from the others.
  virtual bool reduces_only_last() const { return false; }
  virtual void backward(const Tensor& loss, bool is_last) = 0;
  virtual void step(bool clips) = 0;
  virtual void save(const Saving& saving) = 0;

 protected:
  Tensor flat(Memory& memory, int64_t elements, DType dtype, const Label& label) const {
    return runtime.empty_in(memory, {{elements}, dtype}, label);
  }
  Tensor flat(int64_t elements, DType dtype, const Label& label) const {
    return flat(runtime.context(), elements, dtype, label);
  }
  // A ring's gather or scatter of this much among so many ranks. An all-reduce is two of them.
  void count_collective(int64_t bytes, int64_t ranks) const {
    runtime.work.bytes_sent += static_cast<double>(bytes) * (1 - 1 / static_cast<double>(ranks));
  }
  // Of the parameters, or only the trained ones, at their present dtypes.
  int64_t model_bytes(bool only_trained) const;

  CausalLm& model;
  Process& process;
  Runtime& runtime;
};

std::unique_ptr<Strategy> make_strategy(const Parallelism& parallelism, CausalLm& model, Process& process);

// Streams beside the default one.
inline constexpr int gather_stream = 1;
inline constexpr int reduce_stream = 2;

// The hooks of a module, made if it has none.
ModuleHooks& hooks_of(Module& module);

}  // namespace willfit
