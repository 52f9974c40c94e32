// Megatron's training loop, and what ms-swift's trainers add to it for preferences, GRPO and distillation.
#include "loops/pretrain.h"

#include <algorithm>

#include "loops/colocated.h"
#include "loops/forward.h"
#include "loops/stage.h"

namespace willfit::megatron {
namespace {

// The first step makes state that the second must hold. A card that is nearly full may never settle.
constexpr int64_t fewest_steps = 2;
constexpr int64_t most_steps = 3;

class Pretrainer {
 public:
  Pretrainer(const Job& job, Device& device, const RunOptions& run)
      : job_(job),
        run_(run),
        process_(device, job.cuda, job.parallelism, run.trace),
        policy_(job, process_, LoadedModel::Role::trained, run.folds) {
    if (job.has_second_model()) reference_.emplace(job, process_, LoadedModel::Role::reference);
    if (job.grpo && !job.grpo->judges.empty()) {
      teachers_job_ = *job.grpo->judges.front();
      teachers_job_.stage = job.stage;
      teacher_.emplace(teachers_job_, process_, LoadedModel::Role::reference);
      move_teacher(&Stage::offload);
    }
    if (!job.grpo || !job.grpo->engine) return;
    lend_card(*job.grpo, &Stage::offload);
    engine_.emplace(job, *job.grpo, process_, 0);
    lend_card(*job.grpo, &Stage::restore);
  }

  Outcome run() {
    Outcome outcome{.model = policy_.summary()};
    const Context& card = process_.watched();
    Rows rows = job_.rows;
    rows.tokens += job_.new_tokens();
    const Shape shape = batch_shape(rows, job_.rows_of(job_.batch_size));
    const MicroBatches batches{
        .count = job_.accumulation, .rows = shape[0], .tokens = shape[1], .images = job_.rows_of(job_.batch_size)};
    const bool compares = job_.preference && job_.preference->reference != Preference::Reference::none;

    for (int64_t done = 1; done <= (run_.folds ? most_steps : run_.steps); ++done) {
      const int64_t before = card.peaks().reserved;
      if (job_.grpo) roll_out(*job_.grpo, batches);
      outcome.micro_batch = policy_.train(batches, compares ? &reference() : nullptr);
      taught_.clear();
      outcome.update = policy_.step();
      if (job_.empties_cache_each_step) process_.runtime.context().empty_cache();
      if (run_.folds && done >= fewest_steps && card.peaks().reserved == before) break;
    }
    outcome.resident = card.allocated();
    if (job_.megatron->saves) policy_.save();
    if (engine_) engine_->note_in(outcome);

    outcome.peaks = card.peaks();
    outcome.device_peak = card.device().peak();
    outcome.failure = card.device().failure();
    outcome.host = process_.host.peaks();
    return outcome;
  }

 private:
  Stage& reference() { return reference_ ? *reference_ : policy_; }

  // Moves what the job offloads while its engine is awake.
  void lend_card(const Grpo& grpo, void (Stage::*move)(Stage::Held)) {
    if (grpo.offloads_model) {
      (policy_.*move)(Stage::Held::weights);
      (policy_.*move)(Stage::Held::gradients);
      (reference().*move)(Stage::Held::weights);
    }
    if (grpo.offloads_optimizer) (policy_.*move)(Stage::Held::optimizer);
    process_.runtime.context().empty_cache();
  }

  void roll_out(const Grpo& grpo, const MicroBatches& batches) {
    process_.enter(Phase::rollout);
    if (engine_) {
      Colocated& engine = *engine_;
      engine.wake_weights();
      lend_card(grpo, &Stage::offload);
      engine.wake();
      engine.generate_and_sleep(grpo.rollout.rows, job_.rows.tokens);
      lend_card(grpo, &Stage::restore);
    }
    process_.enter(Phase::score);
    if (grpo.reference != Grpo::Reference::none) reference().score(batches, false);
    if (!grpo.distillation) policy_.score(batches, true);
    move_teacher(&Stage::restore);
    if (grpo.distillation) {
      teach(grpo, *grpo.distillation, batches);
    } else if (teacher_) {
      teacher_->score(batches, false);
    }
    move_teacher(&Stage::offload);
  }

  void move_teacher(void (Stage::*move)(Stage::Held)) {
    if (!teacher_ || !teachers_job_.megatron->waits_on_host) return;
    (*teacher_.*move)(Stage::Held::weights);
    process_.runtime.context().empty_cache();
  }

  // gkd_trainer.py scores all micro batches of a rollout at once, and the last stage keeps the logits of each.
  // A policy that teaches itself does so for one step at a time.
  void teach(const Grpo& grpo, const Distillation& options, const MicroBatches& batches) {
    if (options.asks_server) return;
    const Job& teaching = teacher_ ? teachers_job_ : job_;
    const Degrees& degrees = teaching.megatron->degrees;
    const bool keeps = job_.stage == degrees.pipeline - 1 && options.top_words == 0;
    if (const int64_t earlier = (teacher_ ? grpo.steps_per_generation : batches.count) - 1; keeps && earlier > 0) {
      const Shape shape{earlier, batches.rows, ceil_div(batches.tokens, degrees.context),
                        ceil_div(teaching.architecture.vocabulary, degrees.tensor)};
      const Label label{.op = "the teacher's logits, of other micro batches", .part = Part::logits};
      taught_.push_back(process_.runtime.empty({shape, teaching.megatron->dtype}, label));
    }
    const Tensor logits = (teacher_ ? *teacher_ : policy_).score(batches, false);
    if (keeps) taught_.push_back(logits);
  }

  const Job& job_;
  RunOptions run_;
  Process process_;
  Stage policy_;
  std::optional<Stage> reference_;
  Job teachers_job_;
  std::optional<Stage> teacher_;
  std::vector<Tensor> taught_;
  std::optional<Colocated> engine_;
};

// A letter for each kind of layer, with a mark at the end of each chunk and for the ends of the model.
std::string contents_of(const Job& job, int64_t stage) {
  std::string contents;
  for (const Chunk::Span& span : spans_of(*job.megatron, stage)) {
    for (int64_t i = 0; i < span.layers; ++i) {
      const LayerKind kind = kind_of(job.architecture, span.first_layer + i);
      contents += (kind.is_sparse ? "eE" : "dD")[kind.recurs ? 1 : 0];
    }
    contents += span.is_first ? '<' : span.is_last ? '>' : '|';
  }
  return contents;
}

}  // namespace

Outcome pretrain(const Job& job, Device& device, const RunOptions& options) {
  return Pretrainer(job, device, options).run();
}

std::vector<StageRun> distinct_stages(const Job& job) {
  const Degrees& degrees = job.megatron->degrees;
  std::vector<StageRun> runs;
  std::string previous;
  for (int64_t stage = 0; stage < degrees.pipeline; ++stage) {
    const std::string contents = contents_of(job, stage);
    if (std::exchange(previous, contents) != contents) {
      runs.push_back({.first = stage,
                      .layers = std::ssize(contents) - degrees.chunks,
                      .in_flight = std::min(warm_up_of(*job.megatron, stage) + 1, job.accumulation * degrees.chunks)});
    }
    runs.back().last = stage;
  }
  return runs;
}

bool depends_on_routing(const Job& job) {
  return job.megatron && job.megatron->degrees.expert > 1 && !job.megatron->routing.pads_to_capacity;
}

Job with_busy_experts(Job job) {
  if (!depends_on_routing(job)) return job;
  Options options = *job.megatron;
  options.routing.load = busy_load;
  job.megatron = std::make_shared<Options>(options);
  return job;
}

}  // namespace willfit::megatron
