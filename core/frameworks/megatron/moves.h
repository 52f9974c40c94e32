#pragma once

#include "frameworks/moves.h"

namespace willfit {

// Degrees, the micro batch, recomputation and the length. `narrow` makes gradients 16-bit.
void offer_megatron(Offer& offer, const Move& narrow);

}  // namespace willfit
