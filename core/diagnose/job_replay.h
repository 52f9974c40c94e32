#pragma once

#include "diagnose/card_state.h"
#include "diagnose/diagnosis.h"
#include "estimate/estimate.h"

namespace willfit {

// The kind of tensor that a part of a simulation counts as.
Cause cause_of(Part part, bool is_sharded);

// Runs the job on the card that the message describes, finds the failed request in it, and blames the part that
// fills the card. Where the size reveals another row length or image size, `request` gets it.
void replay_job(const Reading& reading, const CardState& card, Request& request, Diagnosis& diagnosis);

// The message that PyTorch 2.6 would print where the simulated job fails. Empty if it does not fail.
struct SimulatedFailure {
  std::string message;
  NamedTensor tensor;
  int64_t peak = 0;  // of allocated bytes, on a card large enough
};

SimulatedFailure simulate_failure(const Reading& reading);

}  // namespace willfit
