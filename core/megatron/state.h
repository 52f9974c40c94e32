#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "device/host.h"
#include "megatron/chunk.h"

namespace willfit::megatron {

// What a rank holds for its weights: DistributedDataParallel's buffers, and its share of the optimizer's state.
class TrainingState {
 public:
  TrainingState(Rank& rank, std::deque<Chunk>& chunks, Host& host, int64_t stage);

  void step();
  // A distributed checkpoint copies all that a rank writes to the host before it writes any.
  void save() const;

  // For a trainer that lends its card to others between steps.
  void hold_gradients(bool holds) const;
  void move_optimizer(Memory& memory) const;

 private:
  // The part of one parameter that this rank updates.
  struct Shard {
    int64_t elements = 0;
    Label label;
    bool is_offloaded = false;
    Tensor master;
    Tensor master_on_card;  // beside an offloaded one
    Tensor gradient;
    std::array<Tensor, 2> moments;
  };

  void add_buffers(const std::vector<Parameter*>& parameters, int64_t replicas, bool has_buckets);
  void add_shards(const std::vector<Parameter*>& bucket, int64_t share);
  Tensor make(const Shard& shard, DType dtype, const char* name) const;
  void start(Shard& shard) const;
  void update_shards();

  Rank& rank_;
  const Update& update_;
  Host& host_;
  std::deque<std::function<void()>> hooks_;
  std::vector<Tensor> buffers_;
  std::vector<Shard> shards_;
  int64_t bytes_to_send_ = 0;
  int64_t weight_bytes_to_save_ = 0;
};

}  // namespace willfit::megatron
