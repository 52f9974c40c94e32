#pragma once

#include "settings/model_lookup.h"

namespace willfit {

// How many values the checkpoint beside a config holds: in a folder, in the hub's cache or on the hub. It reads one
// header, and of a checkpoint in several files also their index. Nothing if those are absent or damaged.
std::optional<int64_t> stored_parameters(const FoundModel& model, Sources& sources);

}  // namespace willfit
