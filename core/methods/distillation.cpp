// ms-swift's rlhf_trainers/gkd_loss.py.
#include "methods/distillation.h"

#include <algorithm>

#include "methods/log_probs.h"
#include "tensor/ops.h"
#include "tensor/runtime.h"

namespace willfit {
namespace {

constexpr int64_t distilled_tokens = 512;  // at a time

// `(exp(target) * (target - input)).sum()`
Tensor divergence_of(const Tensor& input, const Tensor& target) {
  const Tensor weights = exp(target);
  Tensor terms = add(target, input);
  terms = mul(weights, terms);
  return total(terms);
}

Tensor mixture_of(const Tensor& student, const Tensor& teacher) {
  Tensor stacked = add_scalar(student);
  stacked = cat(stacked, add_scalar(teacher), 0);
  return reshape(logsumexp(reshape(stacked, {student.elements(), 2})), student.shape());
}

Tensor chunk_divergence(const Tensor& student, const Tensor& teacher, Distillation::Divergence kind) {
  if (kind == Distillation::Divergence::from_teacher) return divergence_of(student, teacher);
  if (kind == Distillation::Divergence::from_student) return divergence_of(teacher, student);
  const Tensor mixture = mixture_of(student, teacher);
  const Tensor first = divergence_of(mixture, teacher);
  return add(first, divergence_of(mixture, student));
}

}  // namespace

Tensor distillation_loss(const Tensor& student, const Tensor& teacher, const Distillation& options) {
  Runtime& runtime = student.runtime();
  const auto part = counted_as(runtime, Part::logits);
  const int64_t tokens = student.size(0) * student.size(1);
  const int64_t words = teacher ? std::max(student.size(2), teacher.size(2)) : student.size(2);
  const Tensor labels = runtime.empty({{tokens}, DType::int64}, "labels");
  const Tensor rows = reshape(student, {tokens, student.size(2)});
  const Tensor language_loss = options.adds_language_loss ? cross_entropy(to(rows, DType::float32), labels) : Tensor();

  const Tensor labelled = index_rows(rows, labels);
  const Shape compared{tokens, options.top_words > 0 ? std::min(options.top_words, words) : words};
  const Tensor teachers = runtime.empty({compared, teacher ? teacher.dtype() : DType::float32}, "the teacher's logits");
  Tensor scaled = options.top_words > 0 ? gather(labelled, runtime.empty({compared, DType::int64}, "top words"))
                                        : pad(labelled, words);
  scaled = mul_scalar(scaled);
  const Tensor teachers_scaled = mul_scalar(teachers);
  Tensor loss = language_loss;
  for (int64_t left = tokens; left > 0; left -= distilled_tokens) {
    const int64_t count = std::min(left, distilled_tokens);
    const Tensor log_probs = log_softmax(slice(scaled, 0, count));
    const Tensor share = chunk_divergence(log_probs, log_softmax(slice(teachers_scaled, 0, count)), options.divergence);
    loss = loss ? add(loss, share) : share;
  }
  return loss;
}

}  // namespace willfit
