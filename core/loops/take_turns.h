#pragma once

#include "loops/train.h"

namespace willfit {

// One watched card: the roles load, and then in each step the engine generates, each role scores, and some train.
Outcome take_turns(const Job& job, const Turns& turns, Device& device, const RunOptions& options);

}  // namespace willfit
