// Routed experts as VeOmni and NeMo AutoModel run them, of which each rank may hold only some.
#pragma once

#include "models/blocks/experts.h"

namespace willfit {

// By `plan.code.dealing`. Run it through `call_experts`.
Slot dealt_experts(const Blueprint& plan, const ExpertParts& parts);

// What DeepEP takes outside the allocator, once for each process.
Tensor deep_ep_buffers(Runtime& runtime, int64_t hidden, int64_t ranks);

}  // namespace willfit
