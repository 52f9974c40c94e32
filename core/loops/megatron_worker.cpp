// verl's workers/engine/megatron and utils/megatron_utils.py.
#include "loops/stage.h"
#include "loops/worker.h"

namespace willfit {
namespace {

using Held = megatron::Stage::Held;

Job at_stage(Job model, const Job& job) {
  model.stage = job.stage;
  model.rows.tokens = job.rows.tokens + job.new_tokens();
  return model;
}

Held held_as(Worker::State state) {
  if (state == Worker::State::weights) return Held::weights;
  return state == Worker::State::gradients ? Held::gradients : Held::optimizer;
}

class MegatronWorker final : public Worker {
 public:
  MegatronWorker(const Job& job, const Role& role, Process& process, bool folds)
      : job_(at_stage(model_of(job, role), job)),
        head_(job_.policy.value_or(PolicyHead{})),
        stage_(job_, process, role.training ? LoadedModel::Role::trained : LoadedModel::Role::reference, folds) {}

  void score(const Batches& batches, bool as_reference) override {
    stage_.score_with(scoring(head_.scores_entropy && !as_reference));
    stage_.score(joined(batches), !as_reference);
  }

  Work train(const Batches& batches) override {
    stage_.score_with(scoring(head_.trains_entropy));
    return stage_.train(joined(batches));
  }

  void step() override { stage_.step(); }
  void save() override { stage_.save(); }
  void park(State state) override { stage_.offload(held_as(state)); }
  void unpark(State state) override { stage_.restore(held_as(state)); }
  std::vector<Tensor> collect_weights(HandOver::Holds /*holds*/) override { return {}; }
  int64_t largest_weight_bytes() override {
    return job_.architecture.vocabulary * job_.architecture.hidden * size_of(job_.loading.dtype);
  }
  ModelSummary summary() override { return stage_.summary(); }

 private:
  megatron::Scoring scoring(bool with_entropy) const {
    if (head_.kind != PolicyHead::Kind::whole_logits && job_.architecture.scores == 0) return megatron::Scoring::fused;
    if (head_.token_scores) return megatron::Scoring::token_scores;
    return with_entropy ? megatron::Scoring::log_probs_and_entropy : megatron::Scoring::log_probs;
  }

  megatron::MicroBatches joined(const Batches& batches) const {
    const int64_t tokens = round_up(batches.tokens, job_.rows.pad_to_multiple_of);
    if (!job_.rows.packed) return {.count = batches.count, .rows = batches.rows, .tokens = tokens};
    return {.count = batches.count, .tokens = batches.rows * tokens};
  }

  const Job job_;
  PolicyHead head_;
  megatron::Stage stage_;
};

}  // namespace

std::unique_ptr<Worker> make_megatron_worker(const Job& job, const Role& role, Process& process, bool folds) {
  return std::make_unique<MegatronWorker>(job, role, process, folds);
}

}  // namespace willfit
