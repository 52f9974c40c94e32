#include "parallel/zero3_fetcher.h"

#include <algorithm>

namespace willfit {

void Fetcher::attach(Module& module, std::vector<Partitioned*> parameters) {
  Holder& holder = holders_.emplace_back(Holder{std::move(parameters)});
  ModuleHooks& hooks = hooks_of(module);
  hooks.before_forward = [this, &holder](const Tensor&) { enter(holder); };
  hooks.before_backward = [this, &holder] { enter(holder); };
  hooks.after_forward = hooks.after_backward = [this, &holder] { leave(holder); };
}

void Fetcher::begin_forward() {
  if (holds_all_) return;
  if (order_state_ == Order::recording) {
    learn_order();
  } else if (order_state_ == Order::unknown) {
    order_state_ = Order::recording;
    order_.clear();
  }
  for (const Holder& holder : holders_) {
    for (Partitioned* parameter : holder.parameters) parameter->fetched_for = -1;
  }
  place_ = prefetched_to_ = live_elements_ = 0;
}

void Fetcher::learn_order() {
  for (const Holder& holder : holders_) {
    for (Partitioned* parameter : holder.parameters) parameter->uses.clear();
  }
  elements_before_.assign(1, 0);
  for (const Holder* holder : order_) {
    int64_t elements = elements_before_.back();
    for (Partitioned* parameter : holder->parameters) {
      parameter->uses.push_back(std::ssize(elements_before_) - 1);
      elements += parameter->weight.elements();
    }
    elements_before_.push_back(elements);
  }
  order_state_ = Order::known;
}

void Fetcher::enter(Holder& holder) {
  if (holds_all_) return;
  if (order_state_ == Order::recording) order_.push_back(&holder);
  if (order_state_ == Order::known && (place_ >= std::ssize(order_) || order_[place_] != &holder)) {
    order_state_ = Order::unknown;
  }
  wanted_.clear();
  for (Partitioned* parameter : holder.parameters) {
    if (!parameter->is_gathered) wanted_.push_back(parameter);
    if (!holder.is_running) ++parameter->users;
  }
  holder.is_running = true;
  gather(wanted_);
  for (Partitioned* parameter : holder.parameters) wait(*parameter);
  ++place_;
  if (order_state_ == Order::known) prefetch();
}

void Fetcher::prefetch() {
  const int64_t room = std::min(zero_.max_live - live_elements_, zero_.prefetch_bucket);
  int64_t elements = 0;
  wanted_.clear();
  for (prefetched_to_ = std::max(prefetched_to_, place_); prefetched_to_ < std::ssize(order_) && elements < room;
       ++prefetched_to_) {
    for (Partitioned* parameter : order_[prefetched_to_]->parameters) {
      parameter->fetched_for = prefetched_to_;
      if (parameter->is_gathered || std::ranges::count(wanted_, parameter) > 0) continue;
      wanted_.push_back(parameter);
      elements += parameter->weight.elements();
    }
  }
  gather(wanted_);
}

bool Fetcher::is_needed_soon(const Partitioned& parameter) const {
  if (order_state_ != Order::known) return false;
  if (parameter.is_persistent || parameter.fetched_for >= place_) return true;
  const auto next = std::ranges::lower_bound(parameter.uses, place_);
  return next != parameter.uses.end() && elements_before_[*next] - elements_before_[place_] < zero_.max_reuse_distance;
}

void Fetcher::leave(Holder& holder) {
  if (holds_all_) return;
  for (Partitioned* parameter : holder.parameters) {
    if (holder.is_running) --parameter->users;
    if (parameter->users == 0 && !parameter->stays_until_step && !is_needed_soon(*parameter)) release(*parameter);
  }
  holder.is_running = false;
}

// One parameter is gathered into its own memory. Several come in one buffer, and are copied out when first needed.
void Fetcher::gather(const std::vector<Partitioned*>& parameters) {
  if (parameters.empty()) return;
  const auto stream = runtime_.context().on_stream(zero_.overlaps ? gather_stream : 0);
  int64_t bytes = 0;
  for (Partitioned* parameter : parameters) {
    parameter->is_gathered = true;
    live_elements_ += parameter->weight.elements();
    bytes += parameter->shard.layout().bytes();
  }
  const Label label{.op = "gather buffer", .part = Part::communication};
  runtime_.work.bytes_sent += static_cast<double>(bytes) * static_cast<double>(ranks_ - 1);
  if (zero_.offloads_parameters) runtime_.work.bytes_offloaded += static_cast<double>(bytes);
  if (parameters.size() == 1 || ranks_ == 1) {
    for (Partitioned* parameter : parameters) give_memory(*parameter);
  } else {
    const Tensor buffer = runtime_.empty_in(runtime_.context(), {{ranks_, bytes}, DType::uint8}, label);
    const auto companions = std::make_shared<std::vector<Partitioned*>>(parameters);
    for (Partitioned* parameter : parameters) {
      parameter->in_flight = buffer;
      parameter->companions = companions;
    }
  }
  if (zero_.offloads_parameters && ranks_ > 1) runtime_.empty_in(runtime_.context(), {{bytes}, DType::uint8}, label);
}

// _allgather_params_coalesced brings every offloaded shard to the card before it makes the whole tensors.
void Fetcher::hold(std::deque<Partitioned>& parameters) {
  holds_all_ = true;
  std::vector<Tensor> shards;
  for (const Partitioned& parameter : parameters) {
    if (!zero_.offloads_parameters || ranks_ == 1) break;
    shards.push_back(runtime_.empty(parameter.shard.layout(), {.op = "shard", .part = Part::communication}));
  }
  for (Partitioned& parameter : parameters) {
    wait(parameter);
    if (std::exchange(parameter.is_gathered, true)) continue;
    give_memory(parameter);
    runtime_.work.bytes_sent += static_cast<double>(parameter.shard.layout().bytes()) * static_cast<double>(ranks_ - 1);
  }
}

void Fetcher::let_go(std::deque<Partitioned>& parameters) {
  if (!std::exchange(holds_all_, false)) return;
  for (Partitioned& parameter : parameters) release(parameter);
  order_state_ = Order::unknown;
}

void Fetcher::wait(Partitioned& parameter) {
  if (!parameter.in_flight) return;
  const auto stream = runtime_.context().on_stream(zero_.overlaps ? gather_stream : 0);
  for (Partitioned* companion : *parameter.companions) give_memory(*companion);
  parameter.companions->clear();
  parameter.in_flight.reset();
}

// On one card, a shard that is already there is the whole.
void Fetcher::give_memory(Partitioned& parameter) {
  if (ranks_ > 1 || zero_.offloads_parameters) parameter.weight.move_to(runtime_.context());
}

void Fetcher::release(Partitioned& parameter) {
  if (!std::exchange(parameter.is_gathered, false)) return;
  wait(parameter);
  const Tensor& weight = parameter.weight;
  live_elements_ -= weight.elements();
  if (parameter.is_saved_as_view) {
    weight.set_data(runtime_.meta(weight.layout(), weight.label()));
  } else {
    weight.release_memory();
  }
}

}  // namespace willfit
