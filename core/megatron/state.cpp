// megatron/core/distributed/param_and_grad_buffer.py, and megatron/core/optimizer.
#include "megatron/state.h"

#include <algorithm>
#include <numeric>

namespace willfit::megatron {
namespace {

constexpr int64_t parameter_alignment = 64;

// Those of experts that are spread have buffers of their own, since fewer ranks hold the same ones.
std::array<std::vector<Parameter*>, 2> dense_and_expert(Chunk& chunk, const Degrees& degrees) {
  std::vector<Parameter*> of_experts;
  if (degrees.expert > 1 || degrees.expert_tensor != degrees.tensor) {
    for_each_slot(chunk, [&](std::string_view path, Slot& slot) {
      if (path.find(".experts.") == std::string_view::npos) return;
      for (Parameter& parameter : slot->parameters) of_experts.push_back(&parameter);
    });
  }
  std::vector<Parameter*> known = of_experts;
  std::ranges::sort(known);
  std::vector<Parameter*> dense = parameters_of(chunk);
  std::erase_if(dense, [&](Parameter* parameter) { return std::ranges::binary_search(known, parameter); });
  for (auto* list : {&dense, &of_experts}) {
    std::erase_if(*list, [](const Parameter* parameter) { return !parameter->tensor.requires_grad(); });
  }
  return {dense, of_experts};
}

}  // namespace

TrainingState::TrainingState(Rank& rank, std::deque<Chunk>& chunks, Host& host, int64_t stage)
    : rank_(rank), update_(rank.options.update), host_(host) {
  const Degrees& degrees = rank.degrees;
  for (Chunk& chunk : chunks) {
    // Only the first chunk's reduction is on the critical path, so only it is cut into buckets.
    const bool has_buckets =
        (update_.overlaps && stage == 0 && chunk.span.is_first) || update_.kind == Update::Kind::apex;
    const auto [dense, of_experts] = dense_and_expert(chunk, degrees);
    add_buffers(dense, degrees.data * degrees.context, has_buckets);
    add_buffers(of_experts, degrees.expert_data(), has_buckets);
  }

  const auto total = std::transform_reduce(shards_.begin(), shards_.end(), 0.0, std::plus(),
                                           [](const Shard& shard) { return static_cast<double>(shard.elements); });
  double offloaded = 0;
  for (Shard& shard : shards_) {
    shard.is_offloaded = offloaded < update_.offloaded_share * total;
    if (shard.is_offloaded) offloaded += static_cast<double>(shard.elements);
    if (update_.kind == Update::Kind::apex) {
      start(shard);
    } else if (!update_.precision_aware && is_half(rank.options.dtype)) {
      // Megatron makes these on the card, and the offloading optimizer copies them to the host.
      const Shard on_card{.elements = shard.elements, .label = shard.label};
      const Tensor clone = make(on_card, rank.options.dtype, "master weight");
      (shard.is_offloaded ? shard.master_on_card : shard.master) = make(on_card, DType::float32, "master weight");
    }
  }
}

void TrainingState::add_buffers(const std::vector<Parameter*>& parameters, int64_t replicas, bool has_buckets) {
  if (parameters.empty()) return;
  const bool is_sharded = update_.kind != Update::Kind::whole;
  const int64_t shares = is_sharded ? std::max<int64_t>(replicas / update_.instances, 1) : 1;
  const int64_t bucket_size = std::max<int64_t>(40'000'000, 1'000'000 * replicas);
  int64_t elements = 0;
  int64_t weight_bytes = 0;
  int64_t in_bucket = 0;
  std::vector<Parameter*> bucket;
  for (size_t i = parameters.size(); i-- > 0;) {
    const Tensor& weight = parameters[i]->tensor;
    bucket.push_back(parameters[i]);
    in_bucket += is_sharded ? round_up(weight.elements(), parameter_alignment) : weight.elements();
    weight_bytes += weight.layout().bytes();
    weight->on_gradient = &hooks_.emplace_back([data = weight.get()] { data->grad.reset(); });
    if (i > 0 && (!has_buckets || in_bucket < bucket_size)) continue;
    if (is_sharded) in_bucket = round_up(in_bucket, std::lcm<int64_t>(shares, 128));
    add_shards(bucket, in_bucket / shares);
    elements += std::exchange(in_bucket, 0);
    bucket.clear();
  }

  Runtime& runtime = rank_.runtime;
  const Label weights{.op = "parameter buffer", .part = Part::weights};
  const bool has_fp8 = rank_.kernels.stores_fp8_weights && !rank_.options.adapters;
  const Layout whole = has_fp8 ? Layout({weight_bytes}, DType::uint8) : Layout({elements}, rank_.options.dtype);
  const Tensor buffer = is_sharded ? runtime.empty(whole, weights) : Tensor();
  buffers_.push_back(
      runtime.empty({{elements}, update_.gradients}, {.op = "gradient buffer", .part = Part::gradients}));
  for (size_t i = parameters.size(); buffer && i-- > 0;) {
    parameters[i]->tensor.set_data(runtime.view(buffer, parameters[i]->tensor.layout()));
  }
  const int64_t gradient_bytes = buffers_.back().layout().bytes();
  bytes_to_send_ += (gradient_bytes + (is_sharded ? weight_bytes : gradient_bytes)) / replicas * (replicas - 1);
  weight_bytes_to_save_ += weight_bytes / replicas;
}

// The first rank's: the start of each bucket.
void TrainingState::add_shards(const std::vector<Parameter*>& bucket, int64_t share) {
  for (const Parameter* parameter : bucket) {
    if (share <= 0) return;
    const int64_t elements = parameter->tensor.elements();
    shards_.push_back({.elements = std::min(elements, share), .label = parameter->tensor.label()});
    share -= elements;
  }
}

Tensor TrainingState::make(const Shard& shard, DType dtype, const char* name) const {
  Memory& memory = shard.is_offloaded ? host_.each_rank() : rank_.runtime.context();
  const Label label{.op = name, .owner = shard.label.owner, .part = Part::optimizer};
  return rank_.runtime.empty_in(memory, {{shard.elements}, dtype}, label);
}

void TrainingState::start(Shard& shard) const {
  const bool is_plain = update_.offloaded_share > 0;  // the offloading optimizer keeps all state in fp32
  shard.moments[0] = make(shard, is_plain ? DType::float32 : update_.first_moment, "first moment");
  if (!update_.is_sgd)
    shard.moments[1] = make(shard, is_plain ? DType::float32 : update_.second_moment, "second moment");
  if (shard.master || !is_half(rank_.options.dtype)) return;
  const DType narrow = update_.keeps_remainders ? DType::bfloat16 : update_.master;
  shard.master = make(shard, is_plain ? DType::float32 : narrow, "master weight");
}

void TrainingState::update_shards() {
  // Transformer Engine's FusedAdam widens all narrow state before it calls its kernel.
  std::vector<Tensor> widened;
  for (Shard& shard : shards_) {
    if (!shard.moments[0]) start(shard);
    for (const Tensor& state :
         {shard.moments[0], shard.moments[1], update_.keeps_remainders ? Tensor() : shard.master}) {
      if (state && state.dtype() != DType::float32) widened.push_back(make(shard, DType::float32, "widened state"));
    }
  }
}

void TrainingState::step() {
  Work& work = rank_.runtime.work;
  work.bytes_sent += static_cast<double>(bytes_to_send_);
  const bool is_apex = update_.kind == Update::Kind::apex;
  const bool takes_narrow = update_.precision_aware && update_.offloaded_share == 0;
  const bool widens = update_.gradients != DType::float32 && !takes_narrow && !is_apex;
  const bool receives = is_apex && rank_.degrees.data * rank_.degrees.context > 1;
  for (Shard& shard : shards_) {
    if (widens || shard.is_offloaded) shard.gradient = make(shard, DType::float32, "master gradient");
    if (receives) shard.gradient = make(shard, update_.gradients, "reduced gradient");
    // Adam reads four values for each weight and writes four.
    const auto elements = static_cast<double>(shard.elements);
    if (shard.is_offloaded) {
      work.bytes_offloaded += 6 * elements;
    } else {
      work.bytes_moved += 30 * elements;
    }
  }
  update_shards();
  for (Shard& shard : shards_) {
    if (!shard.is_offloaded) shard.gradient.reset();
  }
}

void TrainingState::hold_gradients(bool holds) const {
  for (const Tensor& buffer : buffers_) holds ? buffer.restore_memory() : buffer.release_memory();
}

void TrainingState::move_optimizer(Memory& memory) const {
  for (const Shard& shard : shards_) {
    if (shard.master_on_card) shard.master_on_card.move_to(memory);
    for (const Tensor& state : {shard.master, shard.moments[0], shard.moments[1]}) {
      if (state && !shard.is_offloaded) state.move_to(memory);
    }
  }
}

void TrainingState::save() const {
  const bool is_shared = update_.kind == Update::Kind::whole;
  const int64_t writers = is_shared ? rank_.degrees.data * rank_.degrees.context : 1;
  int64_t elements = 0;
  for (const Shard& shard : shards_) elements += shard.is_offloaded ? 0 : shard.elements;
  Runtime& runtime = rank_.runtime;
  const Tensor weights = runtime.empty_in(host_.each_rank(), {{weight_bytes_to_save_}, DType::uint8},
                                          {.op = "checkpoint", .part = Part::weight_copies});
  runtime.empty_in(host_.each_rank(), {{update_.is_sgd ? 2 : 3, ceil_div(elements, writers)}, DType::float32},
                   {.op = "checkpoint", .part = Part::optimizer});
}

}  // namespace willfit::megatron
