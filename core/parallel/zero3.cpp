// ZeRO stage 3: DeepSpeed's runtime/zero/stage3.py, parameter_offload.py and partition_parameters.py.
#include <algorithm>
#include <deque>
#include <unordered_map>

#include "methods/precision.h"
#include "methods/quantization.h"
#include "models/blocks/linear.h"
#include "parallel/zero.h"
#include "parallel/zero3_fetcher.h"
#include "parallel/zero_base.h"
#include "tensor/autograd.h"

namespace willfit {
namespace {

class Zero3 : public ZeroBase {
 public:
  Zero3(const Zero& options, CausalLm& spread, Process& rank)
      : ZeroBase(options, spread, rank), fetcher_(options, rank.ranks, runtime) {}

  // zero.Init: each parameter is made on the card and sharded. Loading then gathers them in turn.
  void load(bool from_checkpoint) override {
    runtime.linears_save_input = true;
    cast_all(model, zero.dtype, process.host.each_rank());
    for (const Parameter* parameter : parameters_of(model)) {
      parameter->tensor.move_to(runtime.context());
      if (parameter->can_shard()) shard(parameter->tensor);
    }
    if (!from_checkpoint) return;
    for (const Partitioned& parameter : parameters_) gather_for_a_moment(parameter);
  }

  void prepare(const OptimizerOptions* optimizer) override {
    cast_all(model, zero.dtype, process.host.each_rank());
    if (parameters_.empty()) place_on_card(model, runtime);
    std::vector<const Parameter*> whole;
    for (const Parameter* parameter : parameters_of(model)) {
      if (parameter->can_shard() && !index_.contains(parameter->tensor.get())) whole.push_back(parameter);
    }
    for (const Parameter* parameter : whole) parameter->tensor.move_to(runtime.context());
    process.mark("entry");
    for (const Parameter* parameter : whole) shard(parameter->tensor);
    attach_hooks();
    if (optimizer) set_up_optimizer(*optimizer);
  }

  void gather_all() override { fetcher_.hold(parameters_); }
  void release_all() override { fetcher_.let_go(parameters_); }

  // The trained shards have no memory of their own once they are joined.
  std::vector<Tensor> loose_weights() const override {
    std::vector<Tensor> all;
    all.reserve(parameters_.size());
    for (const Partitioned& parameter : parameters_) all.push_back(parameter.shard);
    return all;
  }

  // `offload_states` takes the gradients' shards and their bucket too.
  std::vector<Tensor> optimizer_state() const override {
    std::vector<Tensor> all = ZeroBase::optimizer_state();
    std::ranges::copy_if(kept_, std::back_inserter(all),
                         [](const Tensor& one) { return one.label().part != Part::weights; });
    return all;
  }

  bool reduces_only_last() const override { return zero.offloads_optimizer; }

  void backward(const Tensor& loss, bool is_last) override {
    is_last_ = is_last;
    willfit::backward(loss);
    reduce_bucket();
  }

  void step(bool /*clips*/) override {
    for (Partitioned& parameter : parameters_) fetcher_.release(parameter);
    if (!zero.offloads_optimizer) take_norm(largest_trained_shard_);
    for (size_t i = 0; i < masters.size(); ++i) {
      if (!zero.offloads_optimizer) widen_gradient(masters[i], sub_groups_[i].parameters > 1);
      update(masters[i]);
    }
    for (Partitioned& parameter : parameters_) {
      if (parameter.is_persistent) fetcher_.gather({&parameter});
    }
  }

  // _zero3_consolidated_16bit_state_dict: the first rank collects every parameter, frozen ones too.
  void save(const Saving& /*saving*/) override {
    if (!zero.gathers_to_save) return;
    for (const Partitioned& parameter : parameters_) gather_for_a_moment(parameter);
    flat(process.host.first_rank(), model_bytes(false), DType::uint8,
         {.op = "state_dict", .part = Part::weight_copies});
  }

 private:
  struct SubGroup {
    int64_t elements = 0;  // of this rank
    int64_t parameters = 0;
  };

  Partitioned& partitioned(const Tensor& weight) const { return *index_.at(weight.get()); }

  Memory& shard_memory() const {
    if (!zero.offloads_parameters) return runtime.context();
    return zero.pins_parameters ? process.host.pinned() : process.host.each_rank();
  }

  void shard(const Tensor& weight) {
    const Label label = weight.label();
    const Tensor piece = flat(shard_memory(), ceil_div(weight.elements(), process.ranks), weight.dtype(), label);
    weight.release_memory();
    weight.relabel({.op = "gathered", .owner = label.owner, .part = Part::weight_copies});
    index_[weight.get()] = &parameters_.emplace_back(Partitioned{
        .weight = weight, .shard = piece, .is_persistent = weight.elements() <= zero.persistence_threshold});
  }

  // _allgather_params gathers into one buffer, and copies the parameter out of it.
  void gather_for_a_moment(const Partitioned& parameter) const {
    const Tensor& weight = parameter.weight;
    if (process.ranks == 1 && !zero.offloads_parameters) return;
    const Tensor buffer = flat(weight.elements(), weight.dtype(), weight.label());
    if (process.ranks > 1) flat(weight.elements(), weight.dtype(), weight.label());
  }

  void attach_hooks() {
    for_each_slot(model, [&](std::string_view, Slot& slot) {
      const bool saves_view = dynamic_cast<QuantizedLinear*>(slot.get()) ||
                              (dynamic_cast<Linear*>(slot.get()) && !runtime.linears_save_input);
      std::vector<Partitioned*> own;
      for (const Parameter& parameter : slot->parameters) {
        if (parameter.kind == Parameter::Kind::buffer) continue;
        own.push_back(&partitioned(parameter.tensor));
        if (saves_view) own.back()->is_saved_as_view = true;
      }
      if (!own.empty()) fetcher_.attach(*slot, std::move(own));
    });
    hooks_of(model).before_forward = [this](const Tensor&) { fetcher_.begin_forward(); };
    if (!model.loss() || !model.loss_reads_head) return;
    // A loss that reads the head's weight without calling it makes that an external parameter.
    Partitioned& head = partitioned(model.head_weight());
    head.stays_until_step = true;
    fetcher_.attach(**model.loss(), {&head});
  }

  void set_up_optimizer(const OptimizerOptions& optimizer) {
    const int64_t total = join_shards();
    process.mark("sharded");
    for (const SubGroup& group : sub_groups_) {
      const Label label{.op = "fp32 master weights", .part = Part::optimizer};
      const Tensor clone = flat(optimizer_memory(), group.elements, zero.dtype, label);
      add_master(flat(optimizer_memory(), group.elements, DType::float32, label), optimizer);
    }
    process.mark("master");

    const Label gradient{.op = "fp32 gradient", .part = Part::gradients};
    if (zero.offloads_optimizer) {
      for (const Master& master : masters) {
        master.weights->grad = flat(transfer_memory(), master.weights.elements(), DType::float32, gradient);
      }
    } else if (!sub_groups_.empty()) {
      flat(std::ranges::max(sub_groups_, {}, &SubGroup::elements).elements, DType::float32, gradient);
    }
    process.mark("states");

    if (zero.contiguous_gradients) {
      kept_.push_back(flat(zero.reduce_bucket, zero.dtype, {.op = "reduce bucket", .part = Part::communication}));
    }
    kept_.push_back(flat(transfer_memory(), total, zero.dtype, {.op = "gradient shards", .part = Part::gradients}));
    for (const Parameter& trained : trained_parameters(model)) {
      Partitioned& parameter = partitioned(trained.tensor);
      gather_for_a_moment(parameter);
      parameter.weight->on_gradient = &on_gradient_.emplace_back([this, &parameter] { add_to_bucket(parameter); });
    }
    process.mark("set-up");
  }

  // The trained shards become one tensor, by way of the host. Gives its elements.
  int64_t join_shards() {
    int64_t total = 0;
    for (const auto& group : trained_groups(model)) {
      sub_groups_.emplace_back();
      for (const Parameter& parameter : group) {
        if (sub_groups_.back().parameters > 0 && sub_groups_.back().elements >= zero.sub_group)
          sub_groups_.emplace_back();
        const int64_t elements = partitioned(parameter.tensor).shard.elements();
        sub_groups_.back().elements += elements;
        ++sub_groups_.back().parameters;
        total += elements;
        largest_trained_shard_ = std::max(largest_trained_shard_, elements);
      }
    }
    Memory& first_place = zero.offloads_parameters ? process.host.pinned() : process.host.each_rank();
    const Tensor joined = flat(first_place, total, zero.dtype, {.op = "trained shards", .part = Part::weights});
    for (const Parameter& parameter : trained_parameters(model)) partitioned(parameter.tensor).shard.release_memory();
    if (!zero.offloads_parameters) {
      runtime.context().empty_cache();
      joined.move_to(runtime.context());
    }
    kept_.push_back(joined);
    return total;
  }

  void add_to_bucket(Partitioned& parameter) {
    const int64_t elements = parameter.weight.elements();
    if (waiting_elements_ + elements > zero.reduce_bucket) reduce_bucket();
    if (zero.contiguous_gradients && elements <= zero.reduce_bucket) parameter.weight->grad.reset();
    waiting_.push_back(&parameter);
    waiting_elements_ += elements;
  }

  // reduce_scatter_coalesced, then partition_grads.
  void reduce_bucket() {
    const auto stream = runtime.context().on_stream(zero.overlaps ? reduce_stream : 0);
    const Label label{.op = "joined bucket", .part = Part::communication};
    const bool joins = waiting_.size() > 1 || waiting_elements_ % process.ranks != 0;
    const Tensor joined = joins ? flat(waiting_elements_, zero.dtype, label) : Tensor();
    count_collective(waiting_elements_ * size_of(zero.dtype), process.ranks);
    for (const Partitioned* parameter : waiting_) {
      if (zero.offloads_optimizer) {
        constexpr int64_t most_in_one_norm = 250'000'000;
        const Tensor sum =
            flat(parameter->shard.elements(), zero.dtype, {.op = "gradient shard", .part = Part::gradients});
        runtime.work.bytes_offloaded += 2 * static_cast<double>(sum.layout().bytes());
        if (is_last_) take_norm(std::min(sum.elements(), most_in_one_norm));
      }
      parameter->weight->grad.reset();
    }
    waiting_.clear();
    waiting_elements_ = 0;
  }

  std::deque<Partitioned> parameters_;
  std::unordered_map<const TensorData*, Partitioned*> index_;
  Fetcher fetcher_;
  std::vector<SubGroup> sub_groups_;
  int64_t largest_trained_shard_ = 0;
  std::vector<Tensor> kept_;
  std::deque<std::function<void()>> on_gradient_;
  std::vector<Partitioned*> waiting_;
  int64_t waiting_elements_ = 0;
  bool is_last_ = false;
};

}  // namespace

std::unique_ptr<Strategy> zero3(const Zero& options, CausalLm& model, Process& process) {
  return std::make_unique<Zero3>(options, model, process);
}

}  // namespace willfit
