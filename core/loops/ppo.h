#pragma once

#include "loops/train.h"

namespace willfit {

// TRL's PPOTrainer: the actor generates with transformers, and trains together with the critic.
Outcome train_ppo(const Job& job, const Turns& turns, Device& device, const RunOptions& options);

}  // namespace willfit
