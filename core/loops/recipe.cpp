// torchtune's recipes/*.py, modules/loss and rlhf/sequence_processing.py, and torchtitan's train.py.
#include "loops/recipe.h"

#include "parallel/tensor_parallel.h"
#include "tensor/autocast.h"
#include "tensor/autograd.h"
#include "tensor/fusion.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

using Chunks = std::vector<Tensor>;

// TransformerDecoder.unembed. Every chunk's logits are made before the first loss, and none is offloaded.
class ChunkedHead : public Module {
 public:
  ChunkedHead(const CausalLm& model, const OuterLoss& recipe, const TensorSplit& split)
      : model_(model), recipe_(recipe), gathered_ranks_(split.splits_loss ? 1 : split.ranks) {}

 protected:
  Tensor forward(const Tensor& hidden, Pass& pass) override {
    const Scoped stays(hidden.runtime().offload.everything, false);
    const auto part = counted_as(hidden.runtime(), Part::logits);
    if (recipe_.runs_backward_by_chunk) return hidden;  // the loss calls the head
    if (recipe_.chunks == 0) {
      const Tensor logits = logits_of(hidden, pass);
      pass.logit_chunks->push_back(recipe_.widens_in_model ? to(logits, DType::float32) : logits);
      return hidden;
    }
    const Split pieces(hidden, 1);
    const int64_t length = ceil_div(hidden.size(1), recipe_.chunks);
    for (int64_t left = hidden.size(1); left > 0; left -= length) {
      pass.logit_chunks->push_back(logits_of(pieces.take(std::min(length, left)), pass));
    }
    return hidden;
  }

 private:
  Tensor logits_of(const Tensor& hidden, Pass& pass) const {
    return gather_words(model_.logits(hidden, pass), gathered_ranks_);
  }

  const CausalLm& model_;
  OuterLoss recipe_;
  int64_t gathered_ranks_;
};

class RecipeStep {
 public:
  RecipeStep(const Job& job, const OuterLoss& recipe, const Batch& batch, bool training)
      : job_(job), recipe_(recipe), batch_(batch), runtime_(batch.ids.runtime()), training_(training) {}

  Outputs supervised(CausalLm& model, CausalLm* teacher) const {
    Chunks logits = run(model, true);
    const Chunks taught = teacher ? run_frozen(*teacher) : Chunks();
    const Scoped stays(runtime_.offload.everything, false);
    const auto part = counted_as(runtime_, Part::logits);
    if (recipe_.shifts_logits) logits.front() = contiguous(slice(logits.front(), 1, predicted(logits.front())));
    Tensor loss;
    const auto count = [&](const Tensor& term) { loss = loss ? add(loss, term) : term; };
    for (size_t i = 0; i < taught.size(); ++i) count(apart([&] { return divergence(logits[i], taught[i]); }));
    for (const Tensor& chunk : logits) count(apart([&] { return cross_entropy_of(chunk); }));
    return {.loss = loss, .logits = recipe_.shifts_logits ? logits.front() : Tensor()};
  }

  // torchtitan's ChunkedLossWrapper. What is left for the loop's backward is the gradient of the hidden states.
  Outputs by_chunk(CausalLm& model) const {
    Pass pass{.batch = batch_, .training = training_};
    const Tensor hidden = model(batch_.ids, pass);
    const auto part = counted_as(runtime_, Part::logits);
    const Tensor copies = hidden.size(0) > 1 ? runtime_.empty(hidden.layout(), "contiguous chunks") : Tensor();
    const DType collected = recipe_.holds_chunk_logits ? DType::float32 : hidden.dtype();
    const Tensor gradient = runtime_.empty({hidden.shape(), collected}, "gradient of the chunks");
    run_chunks(model, hidden, pass);
    Op op("chunked loss", hidden);
    op.save(to(gradient, hidden.dtype()));
    return {.loss = op.finish(op.empty({Shape{}, DType::float32}),
                              [](Backward& step) { step.pass(0, step.overwrite(0, {step.shape(0), step.dtype(0)})); })};
  }

  // The policy's logits are deleted before the reference runs. The reference's stay bound to a name.
  Outputs preferred(CausalLm& model, CausalLm* reference) const {
    const Tensor loss = log_probs(run(model, true).front());
    const Tensor logits = run_frozen(reference ? *reference : model).front();
    log_probs(logits);
    return {.loss = loss, .logits = logits};
  }

 private:
  static int64_t predicted(const Tensor& logits) { return std::max<int64_t>(logits.size(1) - 1, 1); }

  // FSDP2 reduces the head's gradient only once, and until then sums it in the dtype in which it reduces.
  void run_chunks(const CausalLm& model, const Tensor& hidden, Pass& pass) const {
    const auto* fsdp = job_.parallelism.as<Fsdp>();
    const Tensor& weight = model.head_weight();
    const Layout layout(hidden.shape().with(1, ceil_div(hidden.size(1), recipe_.chunks)), hidden.dtype());
    Tensor logits;
    for (int64_t done = 0; done < recipe_.chunks; ++done) {
      const Tensor chunk = runtime_.view(hidden, layout);
      chunk->requires_grad = true;
      logits = model.logits(chunk, pass);
      const Tensor loss = apart([&] { return cross_entropy_of(logits); });
      if (!recipe_.holds_chunk_logits) logits.reset();
      backward(loss);
      if (fsdp && fsdp->reduces_in_float && weight->grad && weight->grad.dtype() != DType::float32) {
        const Label label = weight->grad.label();
        weight->grad = runtime_.empty({weight.shape(), DType::float32}, label);
      }
    }
  }

  // Each term of the loss is a graph of its own.
  template <typename Function>
  Tensor apart(Function function) const {
    return compiled(job_.loss.compiled, runtime_, function);
  }

  Chunks run(CausalLm& model, bool adapters_on) const {
    Chunks logits;
    Pass pass{.batch = batch_, .training = training_, .adapters_on = adapters_on, .logit_chunks = &logits};
    const Autocast autocast(runtime_, job_.autocast);
    model(batch_.ids, pass);
    return logits;
  }

  Chunks run_frozen(CausalLm& model) const {
    const auto grad_mode = no_grad(runtime_);
    return run(model, false);
  }

  // With classes on the second axis, the softmax first makes its input contiguous.
  Tensor cross_entropy_of(const Tensor& logits) const {
    if (recipe_.shifts_logits) return cross_entropy(clone(logits), batch_.labels);
    return cross_entropy(to(logits, DType::float32), batch_.labels);
  }

  // ForwardKLLoss.
  Tensor divergence(const Tensor& student, const Tensor& teacher) const {
    const Tensor taught = softmax(teacher, DType::float32);
    const Tensor is_infinite = runtime_.empty({student.shape(), DType::boolean}, "isinf");
    const Tensor learned = log_softmax(student, DType::float32);
    Tensor terms = mul(taught, learned);
    terms = masked_fill(terms, is_infinite);
    return total(terms);
  }

  Tensor log_probs(const Tensor& logits) const {
    const Scoped stays(runtime_.offload.everything, false);
    const auto part = counted_as(runtime_, Part::logits);
    Tensor scores = slice(logits, 1, predicted(logits));
    if (recipe_.divides_logits) scores = mul_scalar(scores);
    scores = log_softmax(scores);
    return total(gather(scores));
  }

  static Tensor total(const Tensor& x) { return reshape(sum(reshape(x, {x.elements()}), 0), {}); }

  const Job& job_;
  const OuterLoss& recipe_;
  const Batch& batch_;
  Runtime& runtime_;
  bool training_;
};

// FlexAttention's create_block_mask makes the whole mask, and counts its blocks in int64.
void make_block_mask(const Batch& batch) {
  Runtime& runtime = batch.ids.runtime();
  const auto part = counted_as(runtime, Part::attention);
  const Shape shape{batch.ids.size(0), batch.ids.size(1), batch.ids.size(1)};
  const Tensor mask = runtime.empty({shape, DType::boolean}, "block mask");
  runtime.empty({shape, DType::int64}, "block mask");
}

}  // namespace

Slot make_chunked_head(const CausalLm& model, const OuterLoss& recipe, const TensorSplit& split) {
  return std::make_unique<ChunkedHead>(model, recipe, split);
}

Outputs recipe_loss(CausalLm& model, CausalLm* second, const Job& job, const OuterLoss& recipe, const Batch& batch,
                    bool training) {
  if (recipe.makes_block_mask) make_block_mask(batch);
  const RecipeStep step(job, recipe, batch, training);
  if (recipe.runs_backward_by_chunk) return step.by_chunk(model);
  return job.preference ? step.preferred(model, second) : step.supervised(model, second);
}

}  // namespace willfit
