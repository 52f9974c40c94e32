// DeepSpeed without ZeRO: the wrappers that runtime/engine.py puts around the optimizer, and its own all-reduce.
#include "methods/precision.h"
#include "parallel/zero.h"
#include "parallel/zero_base.h"
#include "tensor/autograd.h"

namespace willfit {
namespace {

constexpr Label master_label{.op = "fp32 master weights", .part = Part::optimizer};
constexpr Label wide_gradient_label{.op = "fp32 gradient", .part = Part::gradients};

// With fp32 weights the optimizer is left as it is.
class Unsharded : public Strategy {
 public:
  Unsharded(const Zero& options, CausalLm& spread, Process& rank) : Strategy(spread, rank), zero(options) {}

  void prepare(const OptimizerOptions* options) final {
    cast_all(model, zero.dtype, process.host.each_rank());
    place_on_card(model, runtime);
    if (!options) return;
    trained = trained_parameters(model);
    optimizer_ = std::make_unique<Optimizer>(*options, make_masters(), process.host.each_rank());
    if (steps_at_set_up()) optimizer_->load_state();
    process.mark("set-up");
  }

  // Each rank reads the whole state to the host.
  void resume() final {
    flat(process.host.each_rank(), optimizer_->load_state(), DType::uint8,
         {.op = "optim_states.pt", .part = Part::optimizer});
  }

  void backward(const Tensor& loss, bool /*is_last*/) final { willfit::backward(loss); }

  void step(bool /*clips*/) final {
    all_reduce();
    give_gradients();
    optimizer_->step();
    optimizer_->drop_gradients();
    for (const Parameter& parameter : trained) parameter.tensor->grad.reset();
  }

  // Accelerate's get_state_dict clones the whole model to the host, on every rank.
  void save(const Saving& /*saving*/) final {
    flat(process.host.each_rank(), model_bytes(false), DType::uint8, {.op = "state_dict", .part = Part::weight_copies});
  }

 protected:
  // What the optimizer updates.
  virtual std::vector<Parameter> make_masters() { return trained; }
  virtual bool steps_at_set_up() const { return false; }
  virtual DType reduced_dtype() const { return zero.dtype; }
  virtual void give_gradients() {}

  static int64_t elements_of(const std::vector<Parameter>& group) {
    int64_t elements = 0;
    for (const Parameter& parameter : group) elements += parameter.tensor.elements();
    return elements;
  }

  // The group becomes views of one tensor.
  Tensor join(const std::vector<Parameter>& group) const {
    Tensor joined = flat(elements_of(group), zero.dtype, {.op = "trained weights", .part = Part::weights});
    for (const Parameter& parameter : group) parameter.tensor.release_memory();
    return joined;
  }

  // `.clone().float()`
  Tensor master_of(int64_t elements) const {
    const Tensor clone = flat(elements, zero.dtype, master_label);
    return flat(elements, DType::float32, master_label);
  }

  const Zero& zero;
  std::vector<Parameter> trained;

 private:
  // allreduce_no_retain joins gradients until they pass its size, even on one rank.
  void all_reduce() const {
    constexpr int64_t bucket_elements = 500'000'000;
    constexpr Label label{.op = "joined bucket", .part = Part::communication};
    int64_t elements = 0;
    int64_t tensors = 0;
    for (const Parameter& parameter : trained) {
      elements += parameter.tensor.elements();
      ++tensors;
      if (elements <= bucket_elements && &parameter != &trained.back()) continue;
      const Tensor joined = tensors > 1 ? flat(elements, reduced_dtype(), label) : Tensor();
      if (reduced_dtype() != zero.dtype) flat(elements, zero.dtype, label);
      count_collective(2 * elements * size_of(zero.dtype), process.ranks);
      elements = tensors = 0;
    }
  }

  std::unique_ptr<Optimizer> optimizer_;
};

// fp16/unfused_optimizer.py
class MasterOfEach : public Unsharded {
 public:
  using Unsharded::Unsharded;

 protected:
  std::vector<Parameter> make_masters() override {
    masters_ = trained;
    for (Parameter& master : masters_) {
      const Tensor clone = runtime.empty(master.tensor.layout(), master_label);
      master.tensor = runtime.empty({clone.shape(), DType::float32}, master_label);
    }
    return masters_;
  }

  bool steps_at_set_up() const override { return true; }

  void give_gradients() override {
    for (const Parameter& master : masters_)
      master.tensor->grad = runtime.empty(master.tensor.layout(), wide_gradient_label);
  }

 private:
  std::vector<Parameter> masters_;
};

// fp16/fused_optimizer.py, around DeepSpeed's own Adam.
class MasterOfGroup : public Unsharded {
 public:
  using Unsharded::Unsharded;

 protected:
  std::vector<Parameter> make_masters() override {
    groups_ = trained_groups(model);
    for (const auto& group : groups_) {
      const int64_t elements = elements_of(group);
      Tensor clones = flat(elements, zero.dtype, master_label);
      joined_.push_back(join(group));
      clones.reset();
      masters_.push_back({.tensor = master_of(elements)});
    }
    return masters_;
  }

  bool steps_at_set_up() const override { return true; }

  void give_gradients() override {
    for (size_t i = 0; i < groups_.size(); ++i) {
      const Tensor& master = masters_[i].tensor;
      std::vector<Tensor> widened;
      for (const Parameter& parameter : groups_[i]) {
        widened.push_back(flat(parameter.tensor.elements(), DType::float32, wide_gradient_label));
      }
      master->grad = widened.size() == 1 ? widened.front() : runtime.empty(master.layout(), wide_gradient_label);
      widened.clear();
      for (const Parameter& parameter : groups_[i]) parameter.tensor->grad.reset();
    }
  }

 private:
  std::vector<std::vector<Parameter>> groups_;
  std::vector<Tensor> joined_;
  std::vector<Parameter> masters_;
};

// bf16_optimizer.py. It splits the master weights as stage 1 does, and sums whole gradients in fp32.
class MasterOfPartition : public Unsharded {
 public:
  using Unsharded::Unsharded;

 protected:
  std::vector<Parameter> make_masters() override {
    for (const auto& group : trained_groups(model)) {
      kept_.push_back(join(group));
      const int64_t elements = kept_.back().elements();
      masters_.push_back({.tensor = master_of(ceil_div(elements, process.ranks))});
      kept_.push_back(flat(elements, DType::float32, wide_gradient_label));
    }
    return masters_;
  }

  DType reduced_dtype() const override { return DType::float32; }

  // They are views of the sums.
  void give_gradients() override {
    for (const Parameter& master : masters_) master.tensor->grad = runtime.meta(master.tensor.layout(), {});
    count_collective(elements_of(trained) * size_of(zero.dtype), process.ranks);
  }

 private:
  std::vector<Tensor> kept_;
  std::vector<Parameter> masters_;
};

}  // namespace

std::unique_ptr<Strategy> zero0(const Zero& options, CausalLm& model, Process& process) {
  if (!is_half(options.dtype)) return std::make_unique<Unsharded>(options, model, process);
  if (options.splits_master_at_stage_0()) return std::make_unique<MasterOfPartition>(options, model, process);
  if (options.has_own_adam) return std::make_unique<MasterOfGroup>(options, model, process);
  return std::make_unique<MasterOfEach>(options, model, process);
}

}  // namespace willfit
