#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "loops/train.h"
#include "megatron/state.h"

namespace willfit::megatron {

struct MicroBatches {
  int64_t count = 1;
  int64_t rows = 1;    // 1 where they are joined, as packing and padding-free batches do
  int64_t tokens = 1;  // of a row, before the context ranks split it
  int64_t images = 0;  // each of `Rows::image_tokens`
};

// Forward passes before the first backward one.
int64_t warm_up_of(const Options& options, int64_t stage);

// One copy of the model, on one rank of the pipeline stage `job.stage`. The job and the process must outlive it.
// Several may share a process, as an actor, its reference and a critic do.
class Stage {
 public:
  enum class Held : uint8_t { weights, gradients, optimizer };

  // Builds it on the card. A reference has no adapters, gradients or optimizer.
  Stage(const Job& job, Process& process, LoadedModel::Role role, bool folds = true);

  // The schedule of one step. Returns the work of one micro batch. `reference` runs before each forward pass, as in
  // DPO. It may be this stage, whose adapters are then off.
  Work train(const MicroBatches& batches, Stage* reference = nullptr);
  Work step();
  void save() const;
  // One micro batch without a graph, in the caller's phase. Returns what the stage's last chunk gave.
  Tensor score(const MicroBatches& batches, bool adapters_on);
  // For the passes from now on.
  void score_with(Scoring scoring) { options_.scoring = scoring; }

  // To the host and back. Gradients are dropped, and made anew. Neither empties the allocator's cache.
  void offload(Held what);
  void restore(Held what);

  ModelSummary summary();

 private:
  struct InFlight {
    Tensor input;
    Tensor output;
    Tensor for_reference;
  };

  void move(Held what, Memory& memory);
  int64_t tokens_on_rank(const MicroBatches& batches) const;
  Tensor receive(const MicroBatches& batches, const char* name);
  Tensor input_of(const Chunk& chunk, const MicroBatches& batches);
  Batch images_of(const Chunk& chunk, const MicroBatches& batches);
  Tensor distill(Tensor logits, const Distillation& options);
  Tensor score_chunk(size_t index, const MicroBatches& batches, bool adapters_on);
  size_t chunk_of(int64_t pass, int64_t count) const;
  void forward(size_t index, const MicroBatches& batches, Stage* reference);
  void backward(size_t index, const MicroBatches& batches);

  const Job& job_;
  Options options_;
  bool folds_;
  Process& process_;
  Runtime& runtime_;
  Rank rank_;
  Pass pass_;
  std::deque<Chunk> chunks_;
  std::optional<TrainingState> state_;
  std::vector<std::deque<InFlight>> waiting_;
  // The schedule's locals hold these until the next backward pass.
  Tensor received_;
  Tensor sent_;
};

}  // namespace willfit::megatron
