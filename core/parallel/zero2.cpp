// ZeRO stages 1 and 2: DeepSpeed's runtime/zero/stage_1_and_2.py.
#include <algorithm>
#include <deque>

#include "methods/precision.h"
#include "parallel/zero.h"
#include "parallel/zero_base.h"
#include "tensor/autograd.h"

namespace willfit {
namespace {

class Zero2 : public ZeroBase {
 public:
  using ZeroBase::ZeroBase;

  void prepare(const OptimizerOptions* optimizer) override {
    cast_all(model, zero.dtype, process.host.each_rank());
    place_on_card(model, runtime);
    if (!optimizer) return;
    for (const auto& group : trained_groups(model)) partition(group, *optimizer);
    if (zero.offloads_optimizer) {
      const int64_t largest = std::ranges::max(entries_, {}, &Entry::elements).elements;
      kept_.push_back(flat(transfer_memory(), largest, zero.dtype, {.op = "offload buffer", .part = Part::gradients}));
      kept_.push_back(flat(largest, zero.dtype, {.op = "offload buffer", .part = Part::communication}));
    }

    process.mark("master");
    for (const Master& master : masters) {
      master.weights->grad = flat(transfer_memory(), master.weights.elements(), DType::float32,
                                  {.op = "fp32 gradient", .part = Part::gradients});
    }
    for (const Master& master : masters) {
      if (!zero.offloads_optimizer) master.optimizer.drop_gradients();
    }
    process.mark("states");
    process.mark("set-up");
  }

  bool reduces_only_last() const override { return true; }

  void backward(const Tensor& loss, bool is_last) override {
    is_last_ = is_last;
    reduces_ = zero.stage == 2 || is_last;
    has_buckets_ = false;
    if (!zero.buckets_wait_for_gradient) make_buckets();
    willfit::backward(loss);
    if (!reduces_) return;

    if (zero.stage == 1 && !zero.overlaps) {
      for (Entry& entry : entries_) {
        if (entry.weight->grad) add_to_bucket(entry);
      }
    }
    reduce_bucket();
    if (!accumulated_) accumulated_ = in_partition_;
    in_partition_.reset();
    buckets_ = {};
    for (const Entry& entry : entries_) entry.weight->grad.reset();
  }

  void step(bool /*clips*/) override {
    if (!zero.offloads_optimizer) take_norm(std::ranges::max(entries_, {}, &Entry::own_elements).own_elements);
    for (Master& master : masters) {
      if (!zero.offloads_optimizer) widen_gradient(master, true);
      if (&master == &masters.back()) accumulated_.reset();
      update(master);
      count_collective(master.weights.elements() * process.ranks * size_of(zero.dtype), process.ranks);
    }
  }

  // Accelerate's get_state_dict clones the whole model to the host, on every rank.
  void save(const Saving& /*saving*/) override {
    flat(process.host.each_rank(), model_bytes(false), DType::uint8, {.op = "state_dict", .part = Part::weight_copies});
  }

 private:
  struct Entry {
    Tensor weight;
    int64_t elements = 0;
    int64_t own_elements = 0;  // those in this rank's partition
    int64_t first_rank = 0;    // of the partitions that it lies in
    int64_t last_rank = 0;
    Tensor sum_on_host;
    std::function<void()> on_gradient;
  };

  // The group goes to the host, is joined there, and comes back as one tensor.
  void partition(const std::vector<Parameter>& group, const OptimizerOptions& optimizer) {
    Memory& host = process.host.each_rank();
    int64_t total = 0;
    for (const Parameter& parameter : group) {
      total += parameter.tensor.elements();
      parameter.tensor.move_to(host);
    }
    runtime.context().empty_cache();
    const int64_t share = round_up(total, 2 * process.ranks) / process.ranks;
    const Tensor joined =
        flat(host, share * process.ranks, zero.dtype, {.op = "trained weights", .part = Part::weights});
    for (const Parameter& parameter : group) parameter.tensor.release_memory();
    joined.move_to(runtime.context());
    kept_.push_back(joined);

    int64_t offset = 0;
    for (const Parameter& parameter : group) {
      const int64_t elements = parameter.tensor.elements();
      Entry& entry = entries_.emplace_back(Entry{.weight = parameter.tensor,
                                                 .elements = elements,
                                                 .own_elements = std::clamp<int64_t>(share - offset, 0, elements),
                                                 .first_rank = offset / share,
                                                 .last_rank = (offset + elements - 1) / share});
      entry.on_gradient = [this, &entry] { gradient_ready(entry); };
      entry.weight->on_gradient = &entry.on_gradient;
      offset += elements;
    }

    const Label label{.op = "fp32 master weights", .part = Part::optimizer};
    const Tensor clone =
        flat(zero.clones_partition_on_card ? runtime.context() : optimizer_memory(), share, zero.dtype, label);
    add_master(flat(transfer_memory(), share, DType::float32, label), optimizer);
    if (zero.offloads_optimizer)
      kept_.push_back(
          flat(transfer_memory(), share, zero.dtype, {.op = "updated weights", .part = Part::weight_copies}));
  }

  void make_buckets() {
    if (!zero.contiguous_gradients || std::exchange(has_buckets_, true)) return;
    buckets_ = {};
    for (size_t i = 0; i < (zero.overlaps ? 2U : 1U); ++i) {
      buckets_[i] = flat(zero.reduce_bucket, zero.dtype, {.op = "reduce bucket", .part = Part::communication});
    }
  }

  void gradient_ready(Entry& entry) {
    make_buckets();
    if (reduces_ && (zero.stage == 2 || zero.overlaps)) add_to_bucket(entry);
  }

  void add_to_bucket(Entry& entry) {
    if (waiting_elements_ + entry.elements > zero.reduce_bucket) reduce_bucket();
    if (zero.contiguous_gradients && entry.elements <= zero.reduce_bucket) entry.weight->grad.reset();
    waiting_.push_back(&entry);
    waiting_elements_ += entry.elements;
  }

  void reduce_bucket() {
    if (waiting_.empty()) return;
    const auto stream = runtime.context().on_stream(zero.overlaps ? reduce_stream : 0);
    count_collective(2 * waiting_elements_ * size_of(zero.dtype), process.ranks);
    // Slices for several ranks are joined for one all-reduce.
    const int64_t rank = waiting_.front()->first_rank;
    const auto strays = [&](const Entry* entry) { return entry->first_rank != rank || entry->last_rank != rank; };
    if (std::ranges::any_of(waiting_, strays) || !zero.contiguous_gradients) {
      flat(waiting_elements_, zero.dtype, {.op = "joined bucket", .part = Part::communication});
    }
    for (Entry* entry : waiting_) {
      if (entry->own_elements > 0) keep_gradient(*entry);
      if (entry->own_elements > 0 || zero.stage == 2) entry->weight->grad.reset();
    }
    waiting_.clear();
    waiting_elements_ = 0;
  }

  // copy_grads_in_partition. It keeps the whole gradient of a parameter that only reaches into the partition.
  void keep_gradient(Entry& entry) {
    if (!zero.offloads_optimizer) {
      if (in_partition_) return;
      int64_t elements = 0;
      for (const Entry& other : entries_) elements += other.own_elements > 0 ? other.elements : 0;
      in_partition_ = flat(elements, zero.dtype, {.op = "gradients of the partition", .part = Part::gradients});
      return;
    }
    runtime.work.bytes_offloaded += 4 * static_cast<double>(entry.own_elements);
    if (is_last_) {
      take_norm(entry.own_elements);
    } else if (!entry.sum_on_host) {
      entry.sum_on_host =
          flat(transfer_memory(), entry.elements, zero.dtype, {.op = "sum of gradients", .part = Part::gradients});
    }
  }

  std::deque<Entry> entries_;
  std::vector<Tensor> kept_;
  std::array<Tensor, 2> buckets_;
  std::vector<Entry*> waiting_;
  int64_t waiting_elements_ = 0;
  Tensor in_partition_;  // of this micro batch
  Tensor accumulated_;   // the first micro batch's, to which the others are added
  bool has_buckets_ = false;
  bool reduces_ = false;
  bool is_last_ = false;
};

}  // namespace

std::unique_ptr<Strategy> zero1_or_2(const Zero& options, CausalLm& model, Process& process) {
  return std::make_unique<Zero2>(options, model, process);
}

}  // namespace willfit
