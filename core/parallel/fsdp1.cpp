// torch/distributed/fsdp: _flat_param.py and _runtime_utils.py.
#include <algorithm>
#include <deque>

#include "parallel/fsdp.h"
#include "parallel/fsdp_base.h"
#include "parallel/fsdp_units.h"
#include "tensor/autograd.h"

namespace willfit {
namespace {

class Fsdp1 : public FsdpBase {
 public:
  using FsdpBase::FsdpBase;

  void prepare(const OptimizerOptions* optimizer) override {
    place_buffers();
    for (const FsdpUnit& found : wrap_units(model, fsdp)) {
      if (!found.parameters.empty()) flatten(units_.emplace_back(Unit{found}));
    }
    for (Unit& unit : units_) {
      place_shard(unit);
      attach_hooks(unit);
    }
    make_optimizer(optimizer);
  }

  void backward(const Tensor& loss, bool is_last) override {
    reduces = is_last || fsdp.reduces_every_micro_batch;
    willfit::backward(loss);
    for (Unit& unit : units_) {
      finish(unit);
      unit.awaits_backward = false;
      unit.place = -1;
    }
    order_.clear();
    hooked_.clear();
  }

  void reshard() override {
    for (const Unit& unit : units_) unit.whole.release_memory();
  }

  std::vector<Tensor> weight_shards() const override {
    std::vector<Tensor> all(units_.size());
    std::ranges::transform(units_, all.begin(), &Unit::shard);
    return all;
  }

 private:
  // A FlatParameter. The modules' own parameters stand for views of it, and have no memory.
  struct Unit : FsdpUnit {
    Tensor shard;
    DType final_dtype{};  // of the shard
    Tensor whole;         // has memory while it is gathered
    Tensor gradient_on_host;
    Tensor unreduced;  // the sum of whole gradients under no_sync
    int64_t trained = 0;
    int64_t gradients_ready = 0;
    int64_t place = -1;  // in the order in which units finished forward
    bool awaits_backward = false;
    bool in_backward = false;
    std::function<void()> on_gradient;
  };

  // The unit comes to the card whole, is joined into one tensor, and keeps its share of that.
  void flatten(Unit& unit) {
    int64_t elements = 0;
    const Parameter* typical = unit.parameters.front();
    for (const Parameter* parameter : unit.parameters) {
      parameter->tensor.move_to(runtime.context());
      elements += parameter->tensor.elements();
      if (!parameter->tensor.requires_grad()) continue;
      ++unit.trained;
      typical = parameter;
    }
    const int32_t owner = unit.module->trace_name;
    const Tensor joined =
        flat(elements, typical->tensor.dtype(), {.op = "flat parameter", .owner = owner, .part = Part::weights});
    const Layout stored({ceil_div(elements, shards)}, shard_dtype(*typical));
    unit.whole = runtime.meta({{stored.elements * shards}, compute_dtype(*typical)},
                              {.op = "gathered", .owner = owner, .part = Part::weight_copies});
    for (const Parameter* parameter : unit.parameters) hollow_out(*parameter, compute_dtype(*parameter));
    unit.shard = flat(fsdp.offloads ? process.host.each_rank() : runtime.context(), stored.elements, joined.dtype(),
                      joined.label());
    unit.final_dtype = stored.dtype;
    largest_unit_bytes = std::max(largest_unit_bytes, stored.bytes() * shards);
  }

  // Accelerate widens the trained shards, and the first forward pass pins offloaded ones.
  void place_shard(Unit& unit) {
    const DType dtype = unit.final_dtype;
    if (fsdp.offloads || dtype != unit.shard.dtype()) {
      unit.shard = flat(shard_memory(), unit.shard.elements(), dtype, unit.shard.label());
    }
    if (fsdp.offloads) {  // for frozen units too
      unit.gradient_on_host =
          flat(shard_memory(), unit.shard.elements(), dtype, {.op = "gradient", .part = Part::gradients});
    }
    if (unit.trained > 0) trained_shards.push_back({.tensor = unit.shard});
  }

  void attach_hooks(Unit& unit) {
    ModuleHooks& hooks = hooks_of(*unit.module);
    hooks.before_forward = [this, &unit](const Tensor& input) { before_forward(unit, input); };
    hooks.after_forward = [this, &unit] { after_forward(unit); };
    hooks.before_backward = [this, &unit] { before_backward(unit); };
    hooks.after_backward = [this, &unit] { finish(unit); };
    // Its input may need no gradient, and then the last parameter's ends it.
    if (!unit.module->children.empty()) return;
    unit.on_gradient = [this, &unit] {
      if (++unit.gradients_ready == unit.trained) finish(unit);
    };
    for (const Parameter* parameter : unit.parameters) parameter->tensor->on_gradient = &unit.on_gradient;
  }

  void gather(const Unit& unit) const {
    const bool copies_shard = fsdp.offloads || unit.shard.dtype() != unit.whole.dtype();
    if (unit.whole.has_memory() || (shards == 1 && !copies_shard)) return;
    const auto stream = runtime.context().on_stream(gather_stream);
    const Tensor piece =
        copies_shard && shards > 1 ? flat(unit.shard.elements(), unit.whole.dtype(), unit.whole.label()) : Tensor();
    if (fsdp.offloads) runtime.work.bytes_offloaded += static_cast<double>(unit.shard.layout().bytes());
    unit.whole.restore_memory();
    count_collective(unit.whole.layout().bytes(), shards);
  }

  void before_forward(Unit& unit, const Tensor& input) {
    if (unit.in_backward) return;
    // A frozen unit hooks its input's gradient until backward ends. The input of a reentrant checkpoint's second run
    // is a leaf, so that keeps it and its gradient alive (_register_post_backward_reshard_only_hook).
    if (unit.trained == 0 && runtime.grad_enabled && input.requires_grad() && !input->grad_fn) hooked_.push_back(input);
    gather(unit);
    if (!fsdp.forward_prefetch || runtime.in_backward) return;
    const auto seen = std::ranges::find(first_order_, &unit);
    if (seen == first_order_.end()) {
      first_order_.push_back(&unit);
    } else if (seen + 1 != first_order_.end()) {
      gather(**(seen + 1));
    }
  }

  void after_forward(Unit& unit) {
    if (unit.in_backward) return;
    if (unit.place < 0) {
      unit.place = std::ssize(order_);
      order_.push_back(&unit);
    }
    if (runtime.grad_enabled) unit.awaits_backward = true;
    if (fsdp.reshards && !unit.stays_gathered) unit.whole.release_memory();
  }

  void before_backward(Unit& unit) {
    unit.in_backward = true;
    gather(unit);
    if (fsdp.backward_prefetch == Fsdp::Prefetch::before_backward) prefetch_before(unit);
    unit.awaits_backward = false;
  }

  // A layer under a reentrant checkpoint has no graph yet, so it does not await backward and is never prefetched.
  void prefetch_before(const Unit& unit) const {
    if (unit.place > 0 && order_[unit.place - 1]->awaits_backward) gather(*order_[unit.place - 1]);
  }

  // The backward of the views joins their gradients, with zeros for those that have none. Then comes the reduction.
  void finish(Unit& unit) {
    const bool ran = std::exchange(unit.in_backward, false);
    unit.gradients_ready = 0;
    const Label label{.op = "gradient", .owner = unit.module->trace_name, .part = Part::gradients};
    Tensor gradient = joined_gradient(unit, label);
    if (reduces || fsdp.reshards) unit.whole.release_memory();
    if (ran && fsdp.backward_prefetch == Fsdp::Prefetch::after_backward) prefetch_before(unit);
    if (!gradient) return;
    if (unit.unreduced) gradient = std::exchange(unit.unreduced, {});
    if (!reduces) {
      unit.unreduced = std::move(gradient);
      return;
    }
    const auto stream = runtime.context().on_stream(reduce_stream);
    if (fsdp.reduces_in_float && is_half(gradient.dtype())) gradient = flat(gradient.elements(), DType::float32, label);
    count_collective(gradient.layout().bytes(), shards);
    if (process.ranks > shards) count_collective(2 * gradient.layout().bytes() / shards, process.ranks / shards);
    Tensor piece = shards > 1 ? flat(unit.shard.elements(), gradient.dtype(), label) : gradient;
    if (piece.dtype() != unit.shard.dtype()) piece = flat(piece.elements(), unit.shard.dtype(), label);
    if (!unit.shard->grad) unit.shard->grad = fsdp.offloads ? unit.gradient_on_host : piece;
  }

  Tensor joined_gradient(const Unit& unit, const Label& label) const {
    int64_t missing = unit.whole.elements();
    for (const Parameter* parameter : unit.parameters) {
      if (parameter->tensor->grad) missing -= parameter->tensor.elements();
    }
    if (missing == unit.whole.elements()) return {};
    const Tensor zeros = flat(missing, unit.whole.dtype(), label);
    Tensor joined = flat(unit.whole.elements(), unit.whole.dtype(), label);
    for (const Parameter* parameter : unit.parameters) parameter->tensor->grad.reset();
    return joined;
  }

  std::deque<Unit> units_;
  std::vector<Tensor> hooked_;
  std::vector<Unit*> order_;
  std::vector<Unit*> first_order_;  // in which units began the first forward pass
};

}  // namespace

std::unique_ptr<Strategy> fsdp1(const Fsdp& options, int64_t shards, CausalLm& model, Process& process) {
  return std::make_unique<Fsdp1>(options, shards, model, process);
}

}  // namespace willfit
