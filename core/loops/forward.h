#pragma once

#include "loops/job.h"

namespace willfit {

// The shape of a micro batch of this many rows.
Shape batch_shape(const Rows& rows, int64_t batch_size);

// Brings one to the card.
Batch fetch_batch(const Job& job, const Rows& rows, int64_t batch_size, Runtime& runtime);
// Cuts the rows down to this rank's tokens. `fetch_batch` does that for all but a GRPO job's prompts.
void keep_own_piece(Batch& batch, const SequenceSplit& split);

// The module that follows the body in place of the bare head, if the job has one.
Slot make_head_loss(CausalLm& model, const Job& job);

struct Outputs {
  Tensor loss;    // undefined if the model has no loss of its own
  Tensor logits;  // undefined if the loss never made them whole
  std::vector<Tensor> cache;
  std::vector<Tensor> hidden_states;
};

// The model under Accelerate's autocast. `pass` holds the batch, and says how to run.
Outputs call_model(CausalLm& model, const Job& job, Pass pass);

// `Trainer.compute_loss`, with what TRL logs. `reference` is the second model of a job that has one.
Outputs compute_loss(CausalLm& model, CausalLm* reference, const Job& job, const Batch& batch, bool training);

}  // namespace willfit
