// verl's utils/torch_functional.py, utils/experimental/torch_functional.py and utils/kernel, and OpenRLHF's Actor.
#include "methods/policy_head.h"

#include <algorithm>

#include "methods/log_probs.h"
#include "tensor/autocast.h"
#include "tensor/autograd.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

Layout wide_rows(int64_t tokens, int64_t width) { return {{tokens, width}, DType::float32}; }

// The head's gradient is made three times: the sum, a chunk's, and the last chunk's, which is still bound.
Tensor policy_in_chunks(const Tensor& hidden, const Tensor& weight) {
  constexpr int64_t chunk_tokens = 512;
  const int64_t words = weight.size(0);
  const int64_t tokens = std::min(hidden.size(0), chunk_tokens);
  const int64_t chunks = std::min<int64_t>(ceil_div(hidden.size(0), chunk_tokens), 2);
  const double product = 2 * static_cast<double>(hidden.elements()) * static_cast<double>(words);
  Op op("fused linear for PPO", hidden, weight);
  op.count(product);
  op.save(hidden);
  op.empty(wide_rows(3 * tokens, words));  // the logits, their softmax, and the product of the two
  return op.finish(op.empty({{}, DType::float32}), [=](Backward& step) {
    step.make(0);
    step.make(1);
    step.runtime.work.flops += 3 * product;
    Tensor for_weight;
    for (int64_t done = 0; done < chunks; ++done) {
      const Tensor kept = step.temporary(wide_rows(3 * tokens, words));  // the logits, their softmax, and one-hot rows
      step.temporary(wide_rows(2 * tokens, words));
      if (step.needs(1)) for_weight = step.temporary({step.shape(1), step.dtype(1)});
    }
  });
}

// VeOmni's chunk_logprobs.py. Backward holds the logits, their softmax, one-hot rows, and three steps of the gradient.
Tensor policy_in_wide_chunks(const Tensor& hidden, const Tensor& weight) {
  const int64_t words = weight.size(0);
  const int64_t tokens = std::min<int64_t>(hidden.size(0), 1024);
  const double product = 2 * static_cast<double>(hidden.elements()) * static_cast<double>(words);
  Op op("chunked log-probabilities", hidden, weight);
  op.count(product);
  op.save(hidden);
  op.empty(wide_rows(3 * tokens, words));
  return op.finish(op.empty({{}, DType::float32}), [=](Backward& step) {
    step.make(0);
    step.make(1);
    step.runtime.work.flops += 3 * product;
    const Tensor kept = step.temporary(wide_rows(3 * tokens, words));
    step.temporary(wide_rows(3 * tokens, words));
    if (step.needs(1)) step.temporary({step.shape(1), step.dtype(1)});
  });
}

class FusedPolicyHead : public Module {
 public:
  FusedPolicyHead(const CausalLm& model, PolicyHead::Kind kind) : model_(model), kind_(kind) {}

 protected:
  Tensor forward(const Tensor& hidden, Pass& /*pass*/) override {
    const auto part = counted_as(hidden.runtime(), Part::logits);
    const Tensor rows = reshape(hidden, {hidden.size(0) * hidden.size(1), hidden.size(2)});
    if (kind_ == PolicyHead::Kind::wide_chunks) return policy_in_wide_chunks(rows, model_.head_weight());
    return (kind_ == PolicyHead::Kind::chunks ? policy_in_chunks : policy_in_kernel)(rows, model_.head_weight());
  }

 private:
  const CausalLm& model_;
  PolicyHead::Kind kind_;
};

// `x.div_(t)`. Where x is a view, autograd first copies the gradient into one of the base's shape. CopySlices then
// makes its result, a clone of that, and the quotient: four at once.
Tensor divide_in_place(const Tensor& x, bool is_view) {
  Op op("div_", x);
  return op.finish(op.runtime.view(x, x.layout()), [is_view](Backward& step) {
    if (is_view) step.grad = step.temporary(step.like_grad());
    step.make(0);
    if (!is_view) return;
    const Tensor cloned = step.temporary(step.like_grad());
    step.temporary(step.like_grad());
  });
}

// FlashAttention's cross entropy, or an entropy that Inductor has fused: it keeps its input, and nothing else as large.
Tensor reduce_in_kernel(const char* name, const Tensor& logits) {
  Op op(name, logits);
  op.save(logits);
  return op.finish(op.empty({{}, DType::float32}), [](Backward& step) { step.make(0); });
}

Tensor eager_entropy(const Tensor& logits) {
  const Tensor probabilities = softmax(logits);
  const Tensor sums = total(logsumexp(autocast_to_float(logits)));
  return add(sums, total(mul(probabilities, logits)));
}

// With a graph each chunk keeps its share, so that together they keep what one would.
Tensor entropy_of(const Tensor& logits, const PolicyHead& head) {
  if (head.entropy == PolicyHead::Entropy::compiled) return reduce_in_kernel("compiled entropy", logits);
  if (head.entropy == PolicyHead::Entropy::eager || logits.runtime().grad_enabled) return eager_entropy(logits);
  const Tensor chunk = to(slice(logits, 1, std::min(head.entropy_chunk, logits.size(1))), DType::float32);
  return eager_entropy(chunk);
}

}  // namespace

// It keeps three sums for each 1,024 words, and backward makes the gradient of 9,504 words at a time.
Tensor policy_in_kernel(const Tensor& hidden, const Tensor& weight) {
  const int64_t tokens = hidden.size(0);
  const double product = 2 * static_cast<double>(hidden.elements()) * static_cast<double>(weight.size(0));
  Op op("linear cross_entropy", hidden, weight);
  op.count(product);
  op.save(hidden);
  op.empty(wide_rows(tokens, 3 * ceil_div(weight.size(0), 1024)));
  return op.finish(op.empty({{}, DType::float32}), [tokens, product](Backward& step) {
    step.make(0);
    step.make(1);
    step.runtime.work.flops += 3 * product;
    step.temporary({{tokens, 9504}, DType::bfloat16});
  });
}

Tensor divide_by_temperature(const Tensor& logits, PolicyHead::Division division) {
  using Division = PolicyHead::Division;
  if (division == Division::none) return logits;
  return division == Division::into_copy ? mul_scalar(logits) : divide_in_place(logits, division == Division::in_view);
}

Slot make_fused_policy_head(CausalLm& model, const PolicyHead& head) {
  if (head.kind == PolicyHead::Kind::whole_logits || model.architecture.scores > 0) return nullptr;
  model.loss_reads_head = true;
  return std::make_unique<FusedPolicyHead>(model, head.kind);
}

Tensor policy_loss(Tensor& logits, const PolicyHead& head, int64_t completion_tokens, bool with_entropy) {
  const auto part = counted_as(logits.runtime(), Part::logits);
  if (head.widens) logits = to(logits, DType::float32);
  Tensor divided = divide_by_temperature(logits, head.division);
  if (head.token_scores) return score_tokens(divided, *head.token_scores);
  if (head.copy == PolicyHead::Copy::completions) divided = slice(divided, 1, completion_tokens);

  const Tensor rows = head.copy == PolicyHead::Copy::all ? clone(divided) : contiguous(divided);
  const bool overwrites = head.overwrites && (!with_entropy || rows->storage.get() != divided->storage.get());
  Tensor log_probs = overwrites ? total(fused_cross_entropy(rows)) : reduce_in_kernel("cross_entropy", rows);
  if (head.sums_squares && !logits.runtime().grad_enabled) logsumexp(autocast_to_float(mul_scalar(divided)));
  if (!with_entropy) return log_probs;
  const auto entropy = [&head](const Tensor& input) { return entropy_of(input, head); };
  return add(log_probs,
             checkpoint(head.checkpoints_entropy ? Checkpointing::reentrant : Checkpointing::off, entropy, divided));
}

}  // namespace willfit
