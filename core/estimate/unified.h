// Where card and host share one memory, what the job holds on the host is lost to the card.
#pragma once

#include "estimate/estimate.h"

namespace willfit {

// Adds that to what is in use on the reading's cards, before the job is run on them. Gives back its range.
Need cede_to_host(Reading& reading, double doubt);

// The `unified` of the JSON.
Value unified_answer(const Estimate& estimate);

}  // namespace willfit
