#include "loops/train.h"

#include <algorithm>
#include <iterator>

#include "loops/colocated.h"
#include "loops/evaluate.h"
#include "loops/forward.h"
#include "loops/generate.h"
#include "loops/grpo.h"
#include "loops/ppo.h"
#include "loops/preference.h"
#include "loops/pretrain.h"
#include "loops/take_turns.h"

namespace willfit {
namespace {

// The first step makes state that the second must hold. A card that is nearly full may never settle.
constexpr int64_t fewest_rounds = 2;
constexpr int64_t most_rounds = 4;

Work operator-(const Work& a, const Work& b) {
  return {a.flops - b.flops, a.bytes_moved - b.bytes_moved, a.bytes_sent - b.bytes_sent,
          a.bytes_offloaded - b.bytes_offloaded};
}

// transformers' Trainer. The loops of torchtune and torchtitan differ only in their loss.
class Trainer {
 public:
  Trainer(const Job& job, Device& device, const RunOptions& options)
      : job_(job),
        options_(options),
        process_(device, job.cuda, job.parallelism, options.trace),
        runtime_(process_.runtime),
        trained_(job, process_, LoadedModel::Role::trained) {
    outcome.model = trained_.summary;
  }

  void run() {
    if (job_.trains) {
      prepare();
      train();
    }
    if (job_.generation) run_generation(*job_.generation);
    if (job_.merges_adapters) {
      process_.enter(Phase::merge);
      merge_adapters(trained_.model, process_.host.each_rank());
    }
    if (job_.converts_to_gguf) convert_to_gguf();
    if (grpo_ && grpo_->engine()) grpo_->engine()->note_in(outcome);
    const Context& card = process_.watched();
    outcome.peaks = card.peaks();
    outcome.device_peak = card.device().peak();
    outcome.failure = card.device().failure();
    outcome.card_peaks = process_.card_peaks();
    outcome.host = process_.host.peaks();
  }

  Outcome outcome;

 private:
  CausalLm* reference() const { return reference_ ? &reference_->model : nullptr; }

  void prepare() {
    const auto& preference = job_.preference;
    if (job_.has_second_model() || job_.teacher) {
      reference_ = std::make_unique<LoadedModel>(job_.teacher ? *job_.teacher : job_, process_,
                                                 LoadedModel::Role::reference, "reference ");
      const auto* zero = job_.parallelism.as<Zero>();
      reference_->strategy->prepare(zero && zero->reference_has_optimizer ? &job_.optimizer : nullptr);
    }
    if (job_.grpo) grpo_.emplace(job_, *job_.grpo, process_, trained_, reference_.get(), options_.folds);
    process_.enter(Phase::load);
    trained_.strategy->prepare(&job_.optimizer);
    outcome.resident = process_.watched().allocated();
    if (preference && preference->precomputes_reference) {
      const Batch batch = fetch_batch(job_, job_.rows, job_.rows_of(job_.batch_size), runtime_);
      precompute_reference(trained_.model, reference(), job_, *preference, batch);
    }
    if (job_.resumes) {
      process_.enter(Phase::resume);
      trained_.strategy->resume();
    }
    if (job_.offloads != Job::Offloads::nothing) runtime_.offload.host = &process_.host.pinned();
    runtime_.offload.everything = job_.offloads == Job::Offloads::saved_tensors;
    make_standing_buffers();
    if (job_.frozen_layers_have_state) make_idle_state();
  }

  void make_idle_state() {
    std::vector<Parameter> frozen;
    for (const Parameter* parameter : parameters_of(trained_.model)) {
      if (parameter->can_train() && !parameter->tensor.requires_grad()) frozen.push_back(*parameter);
    }
    Optimizer idle(job_.optimizer, frozen, process_.host.each_rank());
    idle.load_state();
    std::ranges::copy(idle.state(), std::back_inserter(buffers_));
  }

  void make_standing_buffers() {
    const Architecture& model = job_.architecture;
    if (job_.keeps_offload_buffer) {
      const Shape shape{job_.rows_of(job_.batch_size), job_.rows.tokens + job_.new_tokens(), model.hidden};
      buffers_.push_back(runtime_.empty({shape, job_.loading.dtype}, "buffer for offloaded checkpoints"));
    }
    if (job_.keeps_unpacking_buffer) {
      const Layout largest({model.intermediate, model.hidden}, job_.loading.dtype);
      buffers_.push_back(runtime_.empty(largest, {.op = "buffer for unpacked weights", .part = Part::weight_copies}));
    }
  }

  void run_generation(const Generation& generation) {
    trained_.strategy->prepare(nullptr);
    outcome.resident = process_.watched().allocated();
    process_.enter(Phase::prefill);
    Pass prompts{.batch = fetch_batch(job_, job_.rows, generation.rows, runtime_), .training = false};
    prompts.batch.labels.reset();
    generate(trained_.model, job_, generation, prompts, &process_, options_.folds);
  }

  // llama.cpp's converter reads one tensor at a time, in fp32, and writes it in 16 bits.
  void convert_to_gguf() {
    const Shape largest = trained_.model.head_weight().shape();
    const Label label{.op = "converted to GGUF", .part = Part::weight_copies};
    const Tensor wide = runtime_.empty_in(process_.host.first_rank(), {largest, DType::float32}, label);
    runtime_.empty_in(process_.host.first_rank(), {largest, DType::float16}, label);
  }

  void train() {
    if (job_.rows.uneven) {
      Rows shorter = job_.rows;
      shorter.tokens = ceil_div(shorter.tokens, 2);
      step(shorter);
    }
    repeat(options_.folds ? most_rounds : options_.steps, fewest_rounds, [&] { step(job_.rows); });
    // Short rows can take more than long ones, where only they get whole logits.
    if (const int64_t tokens = job_.loss.whole_up_to / job_.batch_size;
        job_.rows.may_differ && tokens > 0 && tokens < job_.rows.tokens) {
      Rows shorter = job_.rows;
      shorter.tokens = tokens;
      step(shorter);
    }
    if (job_.evaluation && grpo_) {
      grpo_->roll_out(job_.rows, job_.evaluation->batch_size);
      process_.enter(Phase::eval);
      const auto grad_mode = no_grad(runtime_);
      grpo_->loss(job_.evaluation->batch_size, false);
    } else if (job_.evaluation) {
      process_.enter(Phase::eval);
      evaluate(trained_.model, reference(), job_, *job_.evaluation, runtime_, options_.folds);
    }
    if (!job_.saves) return;
    process_.enter(Phase::save);
    const Tensor unpacked = unpacked_for_saving();
    trained_.strategy->save(job_.saving);
  }

  // torchtune's state dict has NF4 weights in the model's dtype. This is what they take beyond their half byte.
  Tensor unpacked_for_saving() {
    if (!job_.recipe || !job_.loading.quantization) return {};
    const int64_t weights = trained_.summary.packed_parameters;
    const Layout layout({weights * size_of(job_.loading.dtype) - weights / 2}, DType::uint8);
    return runtime_.empty_in(process_.host.first_rank(), layout, {.op = "state_dict", .part = Part::weight_copies});
  }

  // Stops early once a round sets no new peak of reserved memory, since the rest would repeat it.
  template <typename Round>
  void repeat(int64_t count, int64_t fewest, Round round) {
    const Peaks& peaks = process_.watched().peaks();
    for (int64_t done = 1; done <= count; ++done) {
      const int64_t before = peaks.reserved;
      round();
      const bool settled = done >= fewest && peaks.reserved == before;
      if (options_.folds && (settled || done == most_rounds)) return;
    }
  }

  void step(const Rows& rows) {
    process_.enter(grpo_ ? Phase::rollout : Phase::forward);
    const Batch batch = grpo_ ? Batch() : fetch_batch(job_, rows, job_.rows_of(job_.batch_size), runtime_);
    const std::array<Tensor, 2> waiting = waiting_batches(batch);
    bool is_first = true;
    const auto run = [&](bool is_last) {
      // A later rollout of a step meets the gradients.
      if (job_.grpo && (std::exchange(is_first, false) || job_.grpo->steps_per_generation < job_.accumulation)) {
        grpo_.value().roll_out(rows, job_.grpo->rollout.rows);
      }
      micro_batch(batch, is_last);
    };
    if (trained_.strategy->reduces_only_last()) {
      repeat(job_.accumulation - 1, 1, [&] { run(false); });
      run(true);
    } else {
      repeat(job_.accumulation, fewest_rounds, [&] { run(true); });
    }

    process_.enter(Phase::optimizer);
    const Work before = runtime_.work;
    process_.mark("after backward");
    trained_.strategy->step(job_.clips);
    process_.mark("after the update");
    outcome.update = runtime_.work - before;
    if (batch.pixels && job_.fetches_whole_step) {  // the next step's come before these go
      runtime_.empty({{job_.accumulation, batch.pixels.elements()}, DType::float32}, "next batches");
    }
  }

  std::array<Tensor, 2> waiting_batches(const Batch& batch) {
    if (!job_.fetches_whole_step || !batch.ids) return {};
    const auto copies = [&](int64_t elements, DType dtype) {
      return runtime_.empty({{job_.accumulation - 1, elements}, dtype}, "waiting batches");
    };
    return {copies(3 * batch.ids.elements(), DType::int64),
            copies(batch.pixels ? batch.pixels.elements() : 0, DType::float32)};
  }

  Tensor loss_of(const Batch& batch) {
    const Outputs outputs = compute_loss(trained_.model, reference(), job_, batch, true);
    if (job_.recipe) named_logits_ = outputs.logits;
    return outputs.loss;
  }

  void micro_batch(const Batch& batch, bool is_last) {
    const Work before = runtime_.work;
    process_.enter(Phase::forward);
    const Tensor loss = grpo_ ? grpo_->loss(job_.rows_of(job_.batch_size), true) : loss_of(batch);
    if (job_.empties_cache_each_step) runtime_.context().empty_cache();
    process_.enter(Phase::backward);
    trained_.strategy->backward(loss, is_last);
    outcome.micro_batch = runtime_.work - before;
  }

  const Job& job_;
  RunOptions options_;
  Process process_;
  Runtime& runtime_;
  LoadedModel trained_;
  std::unique_ptr<LoadedModel> reference_;
  std::optional<GrpoLoop> grpo_;
  std::vector<Tensor> buffers_;
  Tensor named_logits_;  // that a recipe's loop holds until the next micro batch has made its own
};

}  // namespace

Outcome train(const Job& job, Device& device, const RunOptions& options) {
  if (job.turns) return (job.turns->is_one_trainer ? train_ppo : take_turns)(job, *job.turns, device, options);
  if (job.megatron) return megatron::pretrain(job, device, options);
  Trainer trainer(job, device, options);
  trainer.run();
  return trainer.outcome;
}

ModelSummary summarize_model(const Job& job) {
  Device device(1024 * GiB);  // any will do: a job carries on past the capacity
  return Trainer(job, device, {}).outcome.model;
}

}  // namespace willfit
