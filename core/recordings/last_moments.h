// How a recorded job came to its end.
#pragma once

#include <cstdint>
#include <vector>

#include "recordings/recording.h"

namespace willfit::recordings {

// What one node shows, from the least telling to the most.
enum class Shown : uint8_t { nothing, cut_off, failed, stopped, killed, card_full, shm_full, ram_short, kernel_killed };

Shown shown_by(const Recording& node);

// One node fails, and the others follow: the most telling comes first, and then the earliest to end.
std::vector<const Recording*> by_what_they_show(std::vector<const Recording*> nodes);

bool has_failed(const Recording& node);
bool had_bus_error(const Recording& node);
bool filled_shm(const Recording& node);

// The kernel's count is of a cgroup or a machine, so the job must have lost a process as it rose. Null if none.
const Kill* own_kill(const Recording& node);

// The card on which torch was refused last, or else one that the job filled. Null if none.
const WatchedGpu* full_card(const Recording& node);

}  // namespace willfit::recordings
