#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "loops/load.h"

namespace willfit {

class Colocated;

// TRL's GRPOTrainer and its forks: what they do in place of fetching a batch and computing its loss.
class GrpoLoop {
 public:
  GrpoLoop(const Job& job, const Grpo& grpo, Process& process, LoadedModel& policy, LoadedModel* reference, bool folds);
  GrpoLoop(const GrpoLoop&) = delete;
  GrpoLoop& operator=(const GrpoLoop&) = delete;
  ~GrpoLoop();

  // Generates this many completions, and scores them. They replace the last ones.
  void roll_out(const Rows& prompts, int64_t count);
  // Of the first rows of those.
  Tensor loss(int64_t rows, bool training);
  const Colocated* engine() const { return engine_.get(); }

 private:
  struct Rollout {
    Batch batch;  // prompts and completions
    std::vector<Tensor> scores;
  };

  bool is_unsloth() const { return grpo_.head == Grpo::Head::hidden_rows || grpo_.head == Grpo::Head::chunked; }
  void complete(const Batch& prompts);
  void send_weights();
  // Moves to the host what the job lends its engine the room of, and gives that.
  std::vector<Tensor> offload() const;
  Tensor distill(Pass pass, const Distillation& options);
  Pass pass_over(const Batch& batch, int64_t rows) const;
  Tensor score(CausalLm& model, const Batch& batch, bool adapters_on) const;
  Tensor log_probs(CausalLm& model, const Pass& pass, bool logs_entropy, Tensor& logits) const;

  const Job& job_;
  const Grpo& grpo_;
  Process& process_;
  LoadedModel& policy_;
  LoadedModel* reference_;
  std::deque<LoadedModel> judges_;
  bool folds_;
  std::unique_ptr<Colocated> engine_;
  Rollout rollout_;
  Tensor older_rollouts_;
};

}  // namespace willfit
