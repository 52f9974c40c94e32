#pragma once

#include <optional>

#include "clusters/workload.h"
#include "scripts/shell/launch_line.h"

namespace willfit {

// The manifest or the task among the request's files, if there is one. Its machine and its files join the surroundings.
std::optional<Workload> open_workload(Surroundings& surroundings);

// The job that its command starts, if it starts one.
std::optional<Launch> run_workload(const Workload& workload, Surroundings& surroundings);

}  // namespace willfit
