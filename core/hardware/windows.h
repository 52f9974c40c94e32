#pragma once

#include "hardware/hardware.h"

namespace willfit {

// Settles the system from --os, a .wslconfig or this machine, and takes what Windows keeps from the card and the RAM.
void apply_system(const Request& request, Sources& sources, Hardware& hardware);

}  // namespace willfit
