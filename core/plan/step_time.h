#pragma once

#include "frameworks/reading.h"
#include "loops/train.h"

namespace willfit {

// The rows of one optimizer step, on all ranks.
int64_t samples_in_step(const Job& job);

// A roofline: each op's arithmetic and traffic at the card's peak rates, with nothing overlapped. It is good only for
// comparing variants of one job. 0 for a job that does not train.
double seconds_for_sample(const Reading& reading, const Outcome& outcome);

// Whether both train the same parameters, in the same precision, on the same rows and as many of them in a step.
bool has_same_math(const Job& one, const Job& other);

}  // namespace willfit
