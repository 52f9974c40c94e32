#pragma once

#include <cstdint>
#include <vector>

#include "engines/engine_pass.h"
#include "engines/sglang_pools.h"

namespace willfit {

// One rank of SGLang. It may share its process or its card with a trainer. The options, the architecture and the
// process must outlive it.
//
//   SglangEngine engine(options, architecture, process);
//   engine.start();
//   engine.sleep(SglangEngine::Sleep::everything);
//   engine.wake();
//   engine.step(options.step_tokens, options.usual_batch);
class SglangEngine {
 public:
  enum class Sleep : uint8_t { cache_only, weights_to_host, everything };

  // As the engine's log gives them.
  struct Accounts {
    int64_t free_at_start = 0;
    int64_t weights = 0;
    int64_t spent = 0;  // of its share, on weights
    int64_t left = 0;   // of it, for the pools. It may be negative
    int64_t pool = 0;
    int64_t request_table = 0;
    int64_t graphs = 0;
  };

  SglangEngine(const Sglang& options, const Architecture& model, Process& process);

  // Loads, makes the pools and captures graphs, each in its phase. It profiles nothing. `held_by_others` is what
  // the job's other processes have on the card by then.
  void start(int64_t held_by_others = 0);
  // torch_memory_saver: without `sleep_mode` nothing is given back.
  void sleep(Sleep level);
  // In Phase::wake.
  void wake_weights();
  void wake();
  // The temporaries of a step of prompts, and then of one that decodes, in the caller's phase.
  void step(int64_t tokens, int64_t requests, const Sampling& sampling = {});
  // Those of one image, which is not cut into chunks.
  void encode_image(int64_t tokens);

  const Accounts& accounts() const { return accounts_; }
  const SglangPools& pools() const { return pools_; }
  const SglangPools::Sizes& sizes() const { return sizes_; }

 private:
  void load(bool draft);
  Tensor draft_vocabulary();
  void make_pools();
  void capture();
  int64_t graph_pool_bytes(int64_t tokens, int64_t sampled) const;
  void score_prompt(int64_t tokens);

  const Sglang& options_;
  const Architecture& model_;
  Process& process_;
  Context& card_;
  SglangPools pools_;
  RankWeights rank_;
  EnginePass pass_;
  LoadedWeights weights_;
  Accounts accounts_;
  SglangPools::Sizes sizes_;
  std::vector<Tensor> pool_;
  std::vector<Tensor> others_;  // these never sleep
};

}  // namespace willfit
