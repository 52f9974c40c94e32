#include "loops/train.h"

#include "loops/evaluate.h"
#include "loops/forward.h"
#include "loops/load.h"

namespace willfit {
namespace {

// The first round makes state that the second must hold. A card that is nearly full may never settle.
constexpr int64_t fewest_rounds = 2;
constexpr int64_t most_rounds = 4;

Work operator-(const Work& a, const Work& b) { return {a.flops - b.flops, a.bytes_moved - b.bytes_moved}; }

// transformers' Trainer.
class Trainer {
 public:
  Trainer(const Job& job, Device& device, const RunOptions& options)
      : job_(job),
        options_(options),
        context_(device, job.cuda, options.trace),
        runtime_(context_),
        plan_{job.architecture, job.code, job.loading.dtype, runtime_},
        model_(plan_) {
    outcome.model.lora = load(model_, job, runtime_);
    for (const Parameter* parameter : parameters_of(model_)) {
      outcome.model.parameters += parameter->count;
      outcome.model.weight_bytes += parameter->tensor.layout().bytes();
      if (!parameter->tensor.requires_grad()) continue;
      outcome.model.trained_parameters += parameter->count;
      if (parameter->tensor.dtype() == DType::float16) outcome.model.trains_float16 = true;
    }
  }

  void run() {
    Optimizer optimizer(job_.optimizer, model_, runtime_);
    if (job_.rows.uneven) {
      Rows shorter = job_.rows;
      shorter.tokens = ceil_div(shorter.tokens, 2);
      step(optimizer, shorter);
    }
    repeat(options_.folds ? most_rounds : options_.steps, [&] { step(optimizer, job_.rows); });
    if (job_.evaluation) evaluate(model_, job_, *job_.evaluation, runtime_, options_.folds);
    context_.enter(Phase::save);  // on one card, saving copies each tensor straight to the host
    outcome.peaks = context_.peaks();
    outcome.device_peak = context_.device().peak();
    outcome.failure = context_.device().failure();
  }

  Outcome outcome;

 private:
  // Stops early once a round sets no new peak of reserved memory, since the rest would repeat it.
  template <typename Round>
  void repeat(int64_t count, Round round) {
    for (int64_t done = 1; done <= count; ++done) {
      const int64_t before = context_.peaks().reserved;
      round();
      const bool settled = done >= fewest_rounds && context_.peaks().reserved == before;
      if (options_.folds && (settled || done == most_rounds)) return;
    }
  }

  void step(Optimizer& optimizer, const Rows& rows) {
    context_.enter(Phase::forward);
    const Batch batch = fetch_batch(rows, job_.batch_size, runtime_);
    Tensor waiting;
    if (job_.fetches_whole_step) {
      waiting = runtime_.empty({{job_.accumulation - 1, 3, batch.ids.elements()}, DType::int64}, "waiting batches");
    }
    repeat(job_.accumulation, [&] { micro_batch(batch); });

    context_.enter(Phase::optimizer);
    const Work before = runtime_.work;
    if (job_.clips) optimizer.clip();
    optimizer.step();
    optimizer.drop_gradients();
    outcome.update = runtime_.work - before;
  }

  void micro_batch(const Batch& batch) {
    const Work before = runtime_.work;
    context_.enter(Phase::forward);
    const Tensor loss = compute_loss(model_, job_, batch, true).loss;
    if (job_.empties_cache_each_step) context_.empty_cache();
    context_.enter(Phase::backward);
    backward(loss);
    outcome.micro_batch = runtime_.work - before;
  }

  const Job& job_;
  RunOptions options_;
  Context context_;
  Runtime runtime_;
  Blueprint plan_;
  CausalLm model_;
};

}  // namespace

Outcome train(const Job& job, Device& device, const RunOptions& options) {
  Trainer trainer(job, device, options);
  trainer.run();
  return trainer.outcome;
}

ModelSummary summarize_model(const Job& job) {
  Device device(largest_size);
  return Trainer(job, device, {}).outcome.model;
}

}  // namespace willfit
