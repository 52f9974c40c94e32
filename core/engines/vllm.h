#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engines/vllm_cache.h"
#include "engines/vllm_options.h"
#include "engines/vllm_runner.h"
#include "parallel/process.h"

namespace willfit {

// One rank of vLLM, in a process that may also train. The options, the architecture and the process must outlive it.
//
//   VllmEngine engine(options, architecture, process);
//   engine.start();
//   engine.sleep(VllmEngine::Sleep::weights_to_host);
//   engine.wake();
//   engine.step(options.step_tokens(), options.step_sequences());
class VllmEngine {
 public:
  enum class Sleep : uint8_t { cache_only, weights_to_host, everything };

  // How the share was spent, as the engine's log gives it.
  struct Accounts {
    int64_t share = 0;
    int64_t free_at_start = 0;
    int64_t weights = 0;
    int64_t profile_peak = 0;
    int64_t outside_torch = 0;
    int64_t graphs = 0;  // within the share or not
    int64_t spent = 0;   // all that is taken out of the share
    int64_t left = 0;    // for the cache. It may be negative
  };

  VllmEngine(const Vllm& options, const Architecture& model, Process& process);

  // Loads, profiles, makes the pool and captures graphs, each in its phase. `shared_weight_bytes` is for a caller whose
  // own tensors, already on the card, are the engine's weights.
  void start(std::optional<int64_t> shared_weight_bytes = {});
  // Without `sleep_mode` nothing is given back.
  void sleep(Sleep level);
  // In Phase::wake. Neither empties the allocator's cache.
  void wake_weights();
  void wake();
  // One step's temporaries, in the caller's phase.
  void step(int64_t tokens, int64_t sequences, const Sampling& sampling = {});

  const Accounts& accounts() const { return accounts_; }
  const VllmCache& cache() const { return cache_; }
  int64_t pool_bytes() const { return blocks_ * cache_.block_bytes(); }
  int64_t kv_tokens() const { return cache_.printed_tokens(blocks_); }
  int64_t requests_held(int64_t tokens) const { return blocks_ / cache_.blocks_for(tokens); }
  int64_t least_pool_bytes() const { return checked_product(cache_.least_blocks(), cache_.block_bytes()); }
  // The engine refuses to start otherwise. The simulation carries on.
  bool has_enough_blocks() const { return blocks_ >= cache_.least_blocks(); }
  bool found_share_free() const;
  // The least card whose share would hold the least pool.
  int64_t least_capacity() const;

 private:
  Tensor hold_directly(int64_t bytes, const char* name, Part part);
  int64_t spent_of_share(int64_t held_before, int64_t buffers) const;
  int64_t most_usable() const;
  void make_pool();
  void capture();

  const Vllm& options_;
  const Architecture& model_;
  Process& process_;
  Context& card_;
  VllmCache cache_;
  RankWeights rank_;
  VllmRunner runner_;
  Accounts accounts_;
  int64_t blocks_ = 0;
  LoadedWeights weights_;
  std::vector<Tensor> pool_;
  std::vector<Tensor> others_;  // these never sleep
};

}  // namespace willfit
