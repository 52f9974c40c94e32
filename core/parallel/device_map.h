#pragma once

#include "parallel/strategy.h"

namespace willfit {

std::unique_ptr<Strategy> spread_over_cards(const DeviceMap& map, CausalLm& model, Process& process);

}  // namespace willfit
