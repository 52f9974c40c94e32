// The parts of NeMo RL's reader.
#pragma once

#include "frameworks/roles.h"

namespace willfit {

// Fills the reader's job with the policy, under DTensor's FSDP2 or under Megatron.
void read_nemo_rl_policy(Reader& reader);

}  // namespace willfit
