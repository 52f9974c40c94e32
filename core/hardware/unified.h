// Machines whose GPU has no memory of its own: the DGX Spark, and Macs.
#pragma once

#include <optional>
#include <string>

#include "hardware/hardware.h"

namespace willfit {

// "M4Max-64GB", "Apple M1 16GB" or "Mac-32GB". Nothing for any other name.
std::optional<Gpu> mac_named(const std::string& written);

// Gives such cards and their host one capacity, and applies --wired-limit.
void share_memory(const Request& request, Hardware& hardware);

}  // namespace willfit
