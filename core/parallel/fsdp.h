#pragma once

#include "parallel/strategy.h"

namespace willfit {

// PyTorch's FullyShardedDataParallel and `fully_shard`, as Accelerate sets them up. `shards` ranks share each unit.
std::unique_ptr<Strategy> fsdp1(const Fsdp& options, int64_t shards, CausalLm& model, Process& process);
std::unique_ptr<Strategy> fsdp2(const Fsdp& options, int64_t shards, CausalLm& model, Process& process);

}  // namespace willfit
