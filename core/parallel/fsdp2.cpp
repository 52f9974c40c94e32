// torch/distributed/fsdp/_fully_shard: _fsdp_param_group.py, _fsdp_collectives.py and _fsdp_state.py.
#include <algorithm>
#include <deque>

#include "parallel/fsdp.h"
#include "parallel/fsdp_base.h"
#include "parallel/fsdp_units.h"
#include "tensor/autograd.h"

namespace willfit {
namespace {

class Fsdp2 : public FsdpBase {
 public:
  using FsdpBase::FsdpBase;

  void load(bool from_checkpoint) override {
    if (!fsdp.starts_empty) FsdpBase::load(from_checkpoint);
  }

  void prepare(const OptimizerOptions* optimizer) override {
    place_buffers();
    for (const FsdpUnit& found : wrap_units(model, fsdp)) {
      Unit& unit = units_.emplace_back(Unit{found});
      if (fsdp.ignores_experts) leave_out_experts(unit);
      shard(unit);
      ModuleHooks& hooks = hooks_of(*unit.module);
      hooks.before_forward = [this, &unit](const Tensor&) { before_forward(unit); };
      hooks.after_forward = [this, &unit] { after_forward(unit); };
      hooks_of(unit.last_module ? *unit.last_module : *unit.module).before_backward = [this, &unit] {
        before_backward(unit);
      };
      hooks.after_backward = [this, &unit] { finish(unit); };
    }
    make_optimizer(optimizer);
  }

  void backward(const Tensor& loss, bool is_last) override {
    reduces = is_last || fsdp.reduces_every_micro_batch;
    willfit::backward(loss);
    finish(units_.back());  // the root comes first
    for (Unit& unit : units_) {
      finish(unit);
      unit.arrived.reset();
      unit.places.clear();
    }
    order_.clear();
    last_reduced_.reset();
  }

  void reshard() override {
    for (Unit& unit : units_) release(unit);
  }

  std::vector<Tensor> weight_shards() const override {
    std::vector<Tensor> all = ignored_;
    for (const Unit& unit : units_) all.insert(all.end(), unit.pieces.begin(), unit.pieces.end());
    return all;
  }

 private:
  struct Unit : FsdpUnit {
    std::vector<Tensor> pieces;     // a shard of each parameter
    int64_t bytes = 0;              // of them all, as they are gathered
    int64_t whole_bytes = 0;        // with those of the other ranks
    std::vector<Tensor> unreduced;  // gradients in fp32, of the micro batches so far
    bool copies_shards = false;
    Tensor arrived;  // the all-gather's output, until the parameters are copied out of it
    bool is_gathered = false;
    bool in_backward = false;
    std::vector<size_t> places;  // in the order in which units finished forward
  };

  bool has_own_group(const Tensor& tensor) const { return fsdp.expert_group > 0 && tensor.shape().rank() == 3; }
  int64_t shards_of(const Tensor& tensor) const { return has_own_group(tensor) ? fsdp.expert_group : shards; }

  // Each parameter is cut along its first axis, but for experts that are fewer than the ranks of their group.
  Shape shard_shape(const Tensor& tensor) const {
    const int axis = has_own_group(tensor) && fsdp.expert_group > tensor.size(0) ? 1 : 0;
    return tensor.shape().with(axis, ceil_div(tensor.size(axis), shards_of(tensor)));
  }

  void leave_out_experts(Unit& unit) {
    std::erase_if(unit.parameters, [&](const Parameter* parameter) {
      const Tensor& tensor = parameter->tensor;
      if (!has_own_group(tensor)) return false;
      tensor.move_to(runtime.context());
      ignored_.push_back(tensor);
      if (tensor.requires_grad()) trained_shards.push_back(*parameter);
      return true;
    });
  }

  void shard(Unit& unit) {
    for (const Parameter* parameter : unit.parameters) {
      if (!fsdp.starts_empty) parameter->tensor.move_to(runtime.context());
    }
    for (const Parameter* parameter : unit.parameters) {
      const Tensor& tensor = parameter->tensor;
      const Layout layout(shard_shape(tensor), shard_dtype(*parameter));
      const Tensor& piece = unit.pieces.emplace_back(runtime.empty_in(shard_memory(), layout, tensor.label()));
      if (tensor.requires_grad()) trained_shards.push_back({.tensor = piece, .kind = parameter->kind});
      hollow_out(*parameter, unit.keeps_dtype ? layout.dtype : compute_dtype(*parameter));
      tensor->storage->bytes = piece.elements() * shards_of(tensor) * size_of(tensor.dtype());  // with the padding
      unit.whole_bytes += tensor->storage->bytes;
      unit.bytes += piece.elements() * size_of(tensor.dtype());
      unit.copies_shards = unit.copies_shards || fsdp.offloads || fsdp.compute_dtype;
      largest_unit_bytes = std::max(largest_unit_bytes, layout.bytes() * shards_of(tensor));
    }
  }

  void start_gather(Unit& unit) const {
    if (unit.arrived || unit.is_gathered) return;
    const auto stream = runtime.context().on_stream(gather_stream);
    const Label label{.op = "gather buffer", .owner = unit.module->trace_name, .part = Part::communication};
    const Tensor cast = unit.copies_shards ? flat(unit.bytes, DType::uint8, label) : Tensor();
    if (fsdp.offloads) runtime.work.bytes_offloaded += static_cast<double>(unit.bytes);
    unit.arrived = flat(unit.whole_bytes, DType::uint8, label);
    count_collective(unit.whole_bytes, shards);
  }

  // In forward the buffer is kept until the next unit's has come, so that the two overlap.
  void gather(Unit& unit) {
    start_gather(unit);
    if (!unit.arrived) return;
    if (!unit.in_backward && fsdp.frees_last_gather_first) last_arrived_.reset();
    for (const Parameter* parameter : unit.parameters) parameter->tensor.restore_memory();
    unit.is_gathered = true;
    if (!unit.in_backward) last_arrived_ = unit.arrived;
    unit.arrived.reset();
  }

  static void release(Unit& unit) {
    for (const Parameter* parameter : unit.parameters) parameter->tensor.release_memory();
    unit.is_gathered = false;
  }

  void before_forward(Unit& unit) {
    if (!unit.in_backward && !unit.parameters.empty()) gather(unit);
  }

  void after_forward(Unit& unit) {
    if (unit.in_backward) return;
    if (fsdp.reshards && !unit.stays_gathered) release(unit);
    if (!unit.parameters.empty()) {
      unit.places.push_back(order_.size());
      order_.push_back(&unit);
    }
    if (unit.is_root || runtime.in_backward) last_arrived_.reset();
  }

  void before_backward(Unit& unit) {
    if (unit.parameters.empty() || std::exchange(unit.in_backward, true)) return;
    gather(unit);
    if (unit.places.empty()) return;
    const size_t place = unit.places.back();
    unit.places.pop_back();
    if (place > 0) start_gather(*order_[place - 1]);
  }

  // FSDPParam.to_accumulated_grad_if_needed: whole gradients wait in the dtype in which they will be reduced.
  void add_to_unreduced(Unit& unit) const {
    unit.unreduced.resize(unit.parameters.size());
    for (size_t i = 0; i < unit.parameters.size(); ++i) {
      const Tensor& tensor = unit.parameters[i]->tensor;
      if (!tensor->grad || (reduces && !unit.unreduced[i])) continue;
      const Label label{.op = "unreduced gradient", .owner = tensor.label().owner, .part = Part::gradients};
      if (!unit.unreduced[i]) unit.unreduced[i] = flat(tensor.elements(), DType::float32, label);
      tensor->grad = reduces ? std::exchange(unit.unreduced[i], {}) : Tensor();
    }
  }

  // The gradients are copied into one buffer, which is kept until the next unit's turn.
  void finish(Unit& unit) {
    unit.in_backward = false;
    release(unit);
    if (fsdp.reduces_in_float && !fsdp.reduces_every_micro_batch) add_to_unreduced(unit);
    if (!reduces) return;
    std::vector<size_t> ready;
    int64_t elements = 0;
    int64_t whole = 0;
    for (size_t i = 0; i < unit.pieces.size(); ++i) {
      if (!unit.parameters[i]->tensor->grad) continue;
      ready.push_back(i);
      elements += unit.pieces[i].elements();
      whole += unit.pieces[i].elements() * shards_of(unit.pieces[i]);
    }
    if (ready.empty()) return;

    const int32_t owner = unit.module->trace_name;
    const DType dtype = fsdp.reduces_in_float ? DType::float32 : unit.parameters[ready.front()]->tensor.dtype();
    last_reduced_.reset();
    last_reduced_ = flat(whole, dtype, {.op = "reduce buffer", .owner = owner, .part = Part::communication});
    for (const size_t i : ready) unit.parameters[i]->tensor->grad.reset();
    count_collective(last_reduced_.layout().bytes(), shards);

    const auto stream = runtime.context().on_stream(reduce_stream);
    const Label label{.op = "gradient", .owner = owner, .part = Part::gradients};
    Tensor reduced = flat(elements, dtype, label);
    if (const DType kept = unit.pieces[ready.front()].dtype(); kept != dtype) reduced = flat(elements, kept, label);
    for (const size_t i : ready) {
      const Tensor& piece = unit.pieces[i];
      if (piece->grad) continue;
      piece->grad = runtime.view(reduced, piece.layout());
      if (fsdp.offloads) piece->grad = runtime.copy_to(shard_memory(), piece->grad);
    }
    gradients_are_ready();
  }

  std::deque<Unit> units_;
  std::vector<Tensor> ignored_;
  std::vector<Unit*> order_;
  Tensor last_arrived_;
  Tensor last_reduced_;
};

}  // namespace

std::unique_ptr<Strategy> fsdp2(const Fsdp& options, int64_t shards, CausalLm& model, Process& process) {
  return std::make_unique<Fsdp2>(options, shards, model, process);
}

}  // namespace willfit
