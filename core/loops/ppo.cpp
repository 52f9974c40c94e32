// TRL's trainer/ppo_trainer.py, and `batch_generation` of its utils.py.
#include "loops/ppo.h"

#include <algorithm>

#include "loops/forward.h"
#include "loops/generate.h"
#include "loops/worker.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// `logits[:, -tokens:] /= temperature`. Its backward copies the whole gradient, and the slice of it twice.
Tensor divided_completions(const Tensor& logits, int64_t tokens) {
  Op op("div_", logits);
  const Tensor whole = op.finish(op.runtime.view(logits, logits.layout()), [tokens](Backward& step) {
    step.make(0);
    const Tensor cloned = step.temporary({step.shape(0).with(1, tokens), step.dtype(0)});
    step.temporary(cloned.layout());
  });
  return slice(whole, 1, tokens);
}

class PpoTrainer {
 public:
  PpoTrainer(const Job& job, const Turns& turns, Device& device, const RunOptions& options)
      : job_(job),
        turns_(turns),
        options_(options),
        scorer_(model_of(job, *std::ranges::find(turns.roles, Role::Kind::critic, &Role::kind))),
        process_(device, job.cuda, job.parallelism, options.trace),
        runtime_(process_.runtime),
        critic_(scorer_, process_, LoadedModel::Role::trained, "critic "),
        reward_(scorer_, process_, LoadedModel::Role::reference, "reward model "),
        actor_(job, process_, LoadedModel::Role::trained) {
    if (!job.lora) reference_.emplace(job, process_, LoadedModel::Role::reference, "reference ");
    actor_.strategy->prepare(&job.optimizer);
    critic_.strategy->prepare(&job.optimizer);
    reward_.strategy->prepare(nullptr);
    if (reference_) reference_->strategy->prepare(nullptr);
  }

  Outcome run() {
    const Context& card = process_.watched();
    for (int64_t left = options_.folds ? 2 : options_.steps; left > 0; --left) {
      roll_out();
      update();
    }
    rollout_logits_.reset();
    outcome_.model = actor_.summary;
    outcome_.resident = card.allocated();
    outcome_.peaks = card.peaks();
    outcome_.device_peak = card.device().peak();
    outcome_.failure = card.device().failure();
    outcome_.host = process_.host.peaks();
    return outcome_;
  }

 private:
  Layout scores_of(int64_t rows) const {
    return {{rows, turns_.new_tokens, job_.architecture.vocabulary}, DType::float32};
  }

  // Every pass asks for all hidden states.
  Outputs call(LoadedModel& loaded, const Job& job, int64_t rows, Pass pass) {
    Rows whole = job_.rows;
    whole.tokens += turns_.new_tokens;
    std::vector<Tensor> hidden_states;
    pass.batch = fetch_batch(job, whole, rows, runtime_);
    pass.hidden_states = &hidden_states;
    pass.skips_loss = true;
    Outputs outputs = call_model(loaded.model, job, pass);
    outputs.hidden_states = std::move(hidden_states);
    return outputs;
  }

  // The scores of every new token are kept in fp32, and the last rollout's stay until these replace them.
  void roll_out() {
    const auto grad_mode = no_grad(runtime_);
    const int64_t all = job_.batch_size * job_.accumulation;
    const int64_t rows = std::min(turns_.actor().scoring.value_or(MicroBatch{}).rows, all);
    const int64_t padded = round_up(all, rows);
    const Label label{.op = "scores of the completions", .part = Part::logits};
    process_.enter(Phase::rollout);
    {
      const Tensor earlier = runtime_.empty(scores_of(padded - rows), label);
      const Generation generation{.rows = rows, .new_tokens = turns_.new_tokens, .samples = true, .keeps_scores = true};
      actor_.strategy->gather_all();
      generate(actor_.model, job_, generation,
               {.batch = fetch_batch(job_, job_.rows, rows, runtime_), .training = false, .bypasses_wrapper = true},
               nullptr, options_.folds);
      const Tensor last = runtime_.empty(scores_of(rows), label);
      rollout_logits_ = runtime_.empty(scores_of(padded), label);
      actor_.strategy->release_all();
    }
    process_.enter(Phase::score);
    runtime_.context().empty_cache();
    const Pass bare{.adapters_on = false, .bypasses_wrapper = true};
    {
      const Outputs outputs = call(reference_ ? *reference_ : actor_, job_, rows, bare);
      const auto part = counted_as(runtime_, Part::logits);
      summed_log_probs(slice(outputs.logits, 1, turns_.new_tokens), LogProbs::by_row);
    }
    runtime_.context().empty_cache();
    call(reward_, scorer_, rows, {.training = false, .bypasses_wrapper = true});
    runtime_.context().empty_cache();
  }

  // The loop's locals live on into the next micro batch.
  void update() {
    Outputs outputs;
    Tensor probabilities;
    for (int64_t left = options_.folds ? std::min<int64_t>(job_.accumulation, 3) : job_.accumulation; left > 0;
         --left) {
      runtime_.work = {};
      process_.enter(Phase::forward);
      Outputs valued = call(critic_, scorer_, job_.batch_size, {});
      outputs = call(actor_, job_, job_.batch_size, {});
      const Tensor value_loss = total(std::exchange(valued, {}).logits);
      const auto part = counted_as(runtime_, Part::logits);
      const Tensor logits = divided_completions(outputs.logits, turns_.new_tokens);
      const Tensor loss = summed_log_probs(logits, LogProbs::by_row);
      process_.enter(Phase::backward);
      actor_.strategy->backward(loss, left == 1);
      critic_.strategy->backward(value_loss, left == 1);
      outcome_.micro_batch = runtime_.work;
      if (left == 1) step();
      const auto grad_mode = no_grad(runtime_);
      probabilities = softmax(logits);
      mul(probabilities, logits);
    }
  }

  // One optimizer serves both, so the critic's temporaries are there beside the actor's.
  void step() {
    process_.enter(Phase::optimizer);
    runtime_.work = {};
    {
      const bool is_at_once = job_.optimizer.kind == OptimizerKind::adamw_foreach && job_.parallelism.as<Replicas>();
      const Tensor denominators = runtime_.empty({{is_at_once ? critic_.summary.weight_bytes : 0}, DType::uint8},
                                                 {.op = "sqrt of exp_avg_sq", .part = Part::optimizer});
      actor_.strategy->step(false);
    }
    critic_.strategy->step(false);
    outcome_.update = runtime_.work;
  }

  const Job& job_;
  const Turns& turns_;
  RunOptions options_;
  const Job& scorer_;  // the critic starts as the reward model
  Process process_;
  Runtime& runtime_;
  LoadedModel critic_;
  LoadedModel reward_;
  LoadedModel actor_;
  std::optional<LoadedModel> reference_;
  Tensor rollout_logits_;
  Outcome outcome_;
};

}  // namespace

Outcome train_ppo(const Job& job, const Turns& turns, Device& device, const RunOptions& options) {
  return PpoTrainer(job, turns, device, options).run();
}

}  // namespace willfit
