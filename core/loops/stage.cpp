// megatron/core/pipeline_parallel/schedules.py. A stage runs alone: what it receives is simply made.
#include "loops/stage.h"

#include <algorithm>

#include "models/blocks/vision.h"
#include "tensor/ops.h"

namespace willfit::megatron {

int64_t warm_up_of(const Options& options, int64_t stage) {
  const Degrees& degrees = options.degrees;
  const int64_t later = degrees.pipeline - stage - 1;
  return degrees.chunks == 1 ? later : 2 * later + (degrees.chunks - 1) * options.micro_batches_in_group;
}

Stage::Stage(const Job& job, Process& process, LoadedModel::Role role, bool folds)
    : job_(job),
      options_(*job.megatron),
      folds_(folds),
      process_(process),
      runtime_(process.runtime),
      rank_(runtime_, job.architecture, options_) {
  const bool trains = role == LoadedModel::Role::trained;
  if (!trains) options_.adapters.reset();
  if (trains && options_.kernels.overlaps_tensor_communication) {
    rank_.make_user_buffers({tokens_on_rank({.tokens = job.rows.tokens}), job.batch_size, job.architecture.hidden});
  }
  if (trains && options_.routing.uses_deep_ep) rank_.make_deep_ep_buffers();
  for (const Chunk::Span& span : spans_of(options_, job.stage)) {
    Chunk& chunk = chunks_.emplace_back(rank_, span);
    name_in_trace(chunk, process.watched().trace(), trains ? "" : "reference.");
    place_on_card(chunk, runtime_);
  }
  waiting_.resize(chunks_.size());
  if (trains) state_.emplace(rank_, chunks_, process.host, job.stage);
}

ModelSummary Stage::summary() {
  Options bare = options_;
  bare.adapters.reset();
  const int64_t parameters = count_parameters(runtime_, job_.architecture, bare);
  return {.parameters = parameters,
          .trained_parameters = count_parameters(runtime_, job_.architecture, options_, Among::trained),
          .weight_bytes = checked_product(parameters, size_of(options_.dtype))};
}

int64_t Stage::tokens_on_rank(const MicroBatches& batches) const {
  return ceil_div(batches.tokens, options_.degrees.context);
}

Tensor Stage::receive(const MicroBatches& batches, const char* name) {
  const int64_t tokens = ceil_div(tokens_on_rank(batches), rank_.sequence_shares());
  const Layout hidden({tokens, batches.rows, job_.architecture.hidden}, options_.dtype);
  rank_.send(2 * hidden.bytes(), 2);
  return runtime_.empty(hidden, name);
}

Tensor Stage::input_of(const Chunk& chunk, const MicroBatches& batches) {
  if (!chunk.span.is_first) return receive(batches, "received activations");
  return runtime_.empty({{batches.rows, tokens_on_rank(batches)}, DType::int64}, "token ids");
}

Batch Stage::images_of(const Chunk& chunk, const MicroBatches& batches) {
  const auto& vision = job_.architecture.vision;
  const int64_t tokens = std::min(job_.rows.image_tokens, job_.rows.tokens);
  if (!chunk.span.is_first || !vision || batches.images == 0 || tokens == 0) return {};
  return {.pixels = runtime_.empty(pixel_layout(*vision, batches.images, tokens), "pixel_values"),
          .image_tokens = tokens};
}

// Float16Module widens the student's logits. The teacher's were made before the step, by a model without it.
Tensor Stage::distill(Tensor logits, const Distillation& options) {
  const auto part = counted_as(runtime_, Part::logits);
  const Tensor teachers = options.asks_server ? Tensor() : runtime_.meta(logits.layout(), {});
  logits = to(logits, DType::float32);
  return distillation_loss(logits, teachers, options);
}

Tensor Stage::score_chunk(size_t index, const MicroBatches& batches, bool adapters_on) {
  const auto grad_mode = no_grad(runtime_);
  Pass pass{.batch = images_of(chunks_[index], batches), .training = false, .adapters_on = adapters_on};
  return chunks_[index](input_of(chunks_[index], batches), pass);
}

Tensor Stage::score(const MicroBatches& batches, bool adapters_on) {
  for (size_t index = 0; index + 1 < chunks_.size(); ++index) score_chunk(index, batches, adapters_on);
  return score_chunk(chunks_.size() - 1, batches, adapters_on);
}

// Which chunk the nth forward pass belongs to. Backward takes them in the opposite order.
size_t Stage::chunk_of(int64_t pass, int64_t count) const {
  const int64_t group = options_.micro_batches_in_group;
  const int64_t round = group * options_.degrees.chunks;
  const int64_t in_group = std::min(group, count - pass / round * group);
  return static_cast<size_t>(pass % round / in_group);
}

void Stage::forward(size_t index, const MicroBatches& batches, Stage* reference) {
  process_.enter(Phase::forward);
  Chunk& chunk = chunks_[index];
  const Tensor input = input_of(chunk, batches);
  input->requires_grad = !chunk.span.is_first;
  Tensor mask;
  if (options_.batch_has_mask && (chunk.span.is_first || chunk.span.is_last)) {
    const Shape square{batches.rows, 1, batches.tokens, batches.tokens};
    const Label label{.op = "the data loader's mask", .part = Part::attention};
    mask = runtime_.empty({square, DType::boolean}, label);
    if (options_.degrees.context > 1) {
      mask = runtime_.empty({square.with(2, tokens_on_rank(batches)), DType::boolean}, label);
    }
  }
  // The hidden states of both models travel between stages as one tensor.
  const Tensor for_reference = reference && !chunk.span.is_first ? input_of(chunk, batches) : Tensor();
  const Tensor scored = reference ? reference->score_chunk(index, batches, false) : Tensor();
  pass_.batch = images_of(chunk, batches);
  Tensor output = chunk(input, pass_);
  pass_.batch = {};
  if (chunk.span.is_last && job_.grpo && job_.grpo->distillation) {
    output = distill(std::move(output), *job_.grpo->distillation);
  }
  // Only the graph of what was sent on is kept.
  if (!chunk.span.is_last && output.get() != input.get()) output.set_data(runtime_.meta(output.layout(), {}));
  waiting_[index].push_back({input, output, for_reference});
}

void Stage::backward(size_t index, const MicroBatches& batches) {
  process_.enter(Phase::backward);
  received_ = chunks_[index].span.is_last ? Tensor() : receive(batches, "received gradient");
  const InFlight oldest = std::move(waiting_[index].front());
  waiting_[index].pop_front();
  willfit::backward(oldest.output, received_);
  sent_ = oldest.input->grad;
}

Work Stage::train(const MicroBatches& batches, Stage* reference) {
  // Once the pipeline is full and every chunk has had its turn, the rest would repeat it.
  const int64_t group = options_.micro_batches_in_group;
  const int64_t to_fill = ceil_div(warm_up_of(options_, job_.stage) + 1, options_.degrees.chunks);
  const int64_t count = folds_ ? std::min(batches.count, round_up(to_fill, group) + group) : batches.count;
  const int64_t total = count * options_.degrees.chunks;
  const int64_t warm_up = std::min(warm_up_of(options_, job_.stage), total);
  runtime_.work = {};
  for (int64_t turn = 0; turn < total + warm_up; ++turn) {
    if (turn < total) forward(chunk_of(turn, count), batches, reference);
    if (turn >= warm_up) backward(chunks_.size() - 1 - chunk_of(turn - warm_up, count), batches);
  }
  received_.reset();
  sent_.reset();
  const Work& work = runtime_.work;
  const auto parts = static_cast<double>(count);
  return {work.flops / parts, work.bytes_moved / parts, work.bytes_sent / parts, work.bytes_offloaded / parts};
}

Work Stage::step() {
  process_.enter(Phase::optimizer);
  runtime_.work = {};
  if (state_) state_->step();
  return runtime_.work;
}

void Stage::save() const {
  process_.enter(Phase::save);
  if (state_) state_->save();
}

void Stage::move(Held what, Memory& memory) {
  if (what == Held::weights) {
    for (Chunk& chunk : chunks_) {
      for (const Parameter* parameter : parameters_of(chunk)) parameter->tensor.move_to(memory);
    }
  } else if (state_ && what == Held::gradients) {
    state_->hold_gradients(!memory.is_host());
  } else if (state_) {
    state_->move_optimizer(memory);
  }
}

void Stage::offload(Held what) { move(what, process_.host.each_rank()); }
void Stage::restore(Held what) { move(what, runtime_.context()); }

}  // namespace willfit::megatron
