// megatron/core/pipeline_parallel/schedules.py. A stage runs alone: what it receives is simply made.
#include "loops/pretrain.h"

#include <algorithm>
#include <deque>

#include "megatron/state.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

// The first step makes state that the second must hold. A card that is nearly full may never settle.
constexpr int64_t fewest_steps = 2;
constexpr int64_t most_steps = 3;

// Forward passes before the first backward one.
int64_t warm_up_of(const Options& options, int64_t stage) {
  const Degrees& degrees = options.degrees;
  const int64_t later = degrees.pipeline - stage - 1;
  return degrees.chunks == 1 ? later : 2 * later + (degrees.chunks - 1) * options.micro_batches_in_group;
}

Work operator*(const Work& work, double factor) {
  return {work.flops * factor, work.bytes_moved * factor, work.bytes_sent * factor, work.bytes_offloaded * factor};
}

class Stage {
 public:
  Stage(const Job& job, Device& device, const RunOptions& run)
      : job_(job),
        options_(*job.megatron),
        run_(run),
        process_(device, job.cuda, job.parallelism, run.trace),
        runtime_(process_.runtime),
        rank_(runtime_, job.architecture, options_),
        tokens_(ceil_div(job.rows.tokens, options_.degrees.context)),
        hidden_({ceil_div(tokens_, rank_.sequence_shares()), job.batch_size, job.architecture.hidden}, options_.dtype) {
  }

  Outcome run() {
    Outcome outcome;
    ModelSummary& model = outcome.model;
    model.parameters = model.trained_parameters = count_parameters(runtime_, job_.architecture, options_);
    model.weight_bytes = checked_product(model.parameters, size_of(options_.dtype));
    build();
    TrainingState state(rank_, chunks_, process_.host, job_.stage);
    const Context& card = process_.watched();

    for (int64_t done = 1; done <= (run_.folds ? most_steps : run_.steps); ++done) {
      const int64_t before = card.peaks().reserved;
      const int64_t count = micro_batches();
      runtime_.work = {};
      run_schedule(count);
      outcome.micro_batch = std::exchange(runtime_.work, {}) * (1 / static_cast<double>(count));
      process_.enter(Phase::optimizer);
      state.step();
      outcome.update = runtime_.work;
      if (job_.empties_cache_each_step) runtime_.context().empty_cache();
      if (run_.folds && done >= fewest_steps && card.peaks().reserved == before) break;
    }
    outcome.resident = card.allocated();
    if (options_.saves) {
      process_.enter(Phase::save);
      state.save();
    }

    outcome.peaks = card.peaks();
    outcome.device_peak = card.device().peak();
    outcome.failure = card.device().failure();
    outcome.host = process_.host.peaks();
    return outcome;
  }

 private:
  struct InFlight {
    Tensor input;
    Tensor output;
  };

  void build() {
    if (options_.kernels.overlaps_tensor_communication) {
      rank_.make_user_buffers({tokens_, job_.batch_size, job_.architecture.hidden});
    }
    for (const Chunk::Span& span : spans_of(options_, job_.stage)) {
      Chunk& chunk = chunks_.emplace_back(rank_, span);
      name_in_trace(chunk, run_.trace, "");
      place_on_card(chunk, runtime_);
    }
    waiting_.resize(chunks_.size());
  }

  // Once the pipeline is full and every chunk has had its turn, the rest would repeat it.
  int64_t micro_batches() const {
    const int64_t group = options_.micro_batches_in_group;
    const int64_t to_fill = ceil_div(warm_up_of(options_, job_.stage) + 1, options_.degrees.chunks);
    return run_.folds ? std::min(job_.accumulation, round_up(to_fill, group) + group) : job_.accumulation;
  }

  // Which chunk the nth forward pass belongs to. Backward takes them in the opposite order.
  size_t chunk_of(int64_t pass, int64_t count) const {
    const int64_t group = options_.micro_batches_in_group;
    const int64_t round = group * options_.degrees.chunks;
    const int64_t in_group = std::min(group, count - pass / round * group);
    return static_cast<size_t>(pass % round / in_group);
  }

  Tensor receive(const char* name) {
    rank_.send(2 * hidden_.bytes(), 2);
    return runtime_.empty(hidden_, name);
  }

  void forward(size_t index) {
    process_.enter(Phase::forward);
    Chunk& chunk = chunks_[index];
    const Layout ids({job_.batch_size, tokens_}, DType::int64);
    const Tensor input = chunk.span.is_first ? runtime_.empty(ids, "token ids") : receive("received activations");
    input->requires_grad = !chunk.span.is_first;
    Tensor mask;
    if (options_.batch_has_mask && (chunk.span.is_first || chunk.span.is_last)) {
      const Shape square{job_.batch_size, 1, job_.rows.tokens, job_.rows.tokens};
      const Label label{.op = "the data loader's mask", .part = Part::attention};
      mask = runtime_.empty({square, DType::boolean}, label);
      if (options_.degrees.context > 1) mask = runtime_.empty({square.with(2, tokens_), DType::boolean}, label);
    }
    const Tensor output = chunk(input, pass_);
    // Only the graph of what was sent on is kept.
    if (!chunk.span.is_last && output.get() != input.get()) output.set_data(runtime_.meta(output.layout(), {}));
    waiting_[index].push_back({input, output});
  }

  void backward(size_t index) {
    process_.enter(Phase::backward);
    received_ = chunks_[index].span.is_last ? Tensor() : receive("received gradient");
    const InFlight oldest = std::move(waiting_[index].front());
    waiting_[index].pop_front();
    willfit::backward(oldest.output, received_);
    sent_ = oldest.input->grad;
  }

  void run_schedule(int64_t count) {
    const int64_t total = count * options_.degrees.chunks;
    const int64_t warm_up = std::min(warm_up_of(options_, job_.stage), total);
    for (int64_t turn = 0; turn < total + warm_up; ++turn) {
      if (turn < total) forward(chunk_of(turn, count));
      if (turn >= warm_up) backward(chunks_.size() - 1 - chunk_of(turn - warm_up, count));
    }
    received_.reset();
    sent_.reset();
  }

  const Job& job_;
  const Options& options_;
  RunOptions run_;
  Process process_;
  Runtime& runtime_;
  Rank rank_;
  int64_t tokens_;  // of each row, on this rank
  Layout hidden_;
  Pass pass_;
  std::deque<Chunk> chunks_;
  std::vector<std::deque<InFlight>> waiting_;
  // The schedule's locals hold these until the next backward pass.
  Tensor received_;
  Tensor sent_;
};

// For each layer whether it has experts, with a mark at the end of each chunk and for the ends of the model.
std::string contents_of(const Job& job, int64_t stage) {
  const Architecture::Experts& experts = job.architecture.experts;
  std::string contents;
  for (const Chunk::Span& span : spans_of(*job.megatron, stage)) {
    for (int64_t i = 0; i < span.layers; ++i)
      contents += experts.count > 0 && experts.in_layer[span.first_layer + i] ? 'e' : 'd';
    contents += span.is_first ? '<' : span.is_last ? '>' : '|';
  }
  return contents;
}

}  // namespace

Outcome pretrain(const Job& job, Device& device, const RunOptions& options) {
  return Stage(job, device, options).run();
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
