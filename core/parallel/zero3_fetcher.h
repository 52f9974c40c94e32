#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "parallel/strategy.h"

namespace willfit {

// A parameter under ZeRO-3.
struct Partitioned {
  Tensor weight;  // has memory only while it is gathered
  Tensor shard;
  bool is_persistent = false;
  // The graph saves a view of it, which keeps the gathered copy alive after its release.
  bool is_saved_as_view = false;

  bool is_gathered = false;
  bool stays_until_step = false;
  int users = 0;  // modules that are running
  // While it is on its way with others: their joint buffer, and the first of them.
  Tensor in_flight;
  std::shared_ptr<std::vector<Partitioned*>> companions;
  std::vector<int64_t> uses;  // its places in the recorded order
  int64_t fetched_for = -1;
};

// DeepSpeed's partitioned_param_coordinator.py: gathers each module's parameters for as long as it runs.
// Once it has seen the order of the modules it also fetches ahead, and keeps what will soon be used again.
class Fetcher {
 public:
  Fetcher(const Zero& options, int64_t ranks, Runtime& runtime) : zero_(options), ranks_(ranks), runtime_(runtime) {}

  void attach(Module& module, std::vector<Partitioned*> parameters);
  void begin_forward();

  void gather(const std::vector<Partitioned*>& parameters);
  // `GatheredParameters`, with the hooks taken off meanwhile.
  void hold(std::deque<Partitioned>& parameters);
  void let_go(std::deque<Partitioned>& parameters);
  void wait(Partitioned& parameter);
  void release(Partitioned& parameter);

 private:
  struct Holder {
    std::vector<Partitioned*> parameters;
    bool is_running = false;
  };
  enum class Order : uint8_t { unknown, recording, known };

  void enter(Holder& holder);
  void leave(Holder& holder);
  void learn_order();
  void prefetch();
  bool is_needed_soon(const Partitioned& parameter) const;
  void give_memory(Partitioned& parameter);

  const Zero& zero_;
  int64_t ranks_;
  Runtime& runtime_;
  std::deque<Holder> holders_;
  bool holds_all_ = false;
  Order order_state_ = Order::unknown;
  std::vector<Holder*> order_;
  std::vector<int64_t> elements_before_;  // each place in the order
  int64_t place_ = 0;
  int64_t prefetched_to_ = 0;
  int64_t live_elements_ = 0;
  std::vector<Partitioned*> wanted_;
};

}  // namespace willfit
