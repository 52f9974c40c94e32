#pragma once

#include "loops/job.h"

namespace willfit {

// The shape of a micro batch of this many rows.
Shape batch_shape(const Rows& rows, int64_t batch_size);

// Brings one to the card.
Batch fetch_batch(const Rows& rows, int64_t batch_size, Runtime& runtime);

struct Outputs {
  Tensor loss;
  Tensor logits;  // undefined if the loss never made them whole
  std::vector<Tensor> cache;
};

// `Trainer.compute_loss`: the model under Accelerate's autocast, then what TRL logs.
Outputs compute_loss(CausalLm& model, const Job& job, const Batch& batch, bool training);

}  // namespace willfit
