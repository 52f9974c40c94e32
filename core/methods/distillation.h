#pragma once

#include "tensor/tensor.h"

namespace willfit {

// Generalised knowledge distillation: the divergence between a student's and a teacher's distributions.
struct Distillation {
  enum class Divergence : uint8_t { from_teacher, from_student, mixed };

  Divergence divergence = Divergence::mixed;
  int64_t top_words = 0;  // of the teacher's; 0 for all
  bool generates = true;  // the student writes some of its rows
  bool reads_data = true;
  bool asks_server = false;  // for the teacher's top words
  bool adds_language_loss = false;
};

// Both are [rows, tokens, vocabulary]. `teacher` is undefined where a server gives its top words.
Tensor distillation_loss(const Tensor& student, const Tensor& teacher, const Distillation& options);

}  // namespace willfit
