#pragma once

#include <functional>

#include "frameworks/moves.h"

namespace willfit {

using ReadOnce = std::function<Reading(const Request&, const AfterReading&)>;

// Reads a job that has --data twice: to learn how it takes its rows, and then with the longest row and largest image.
Reading read_with_data(const Request& request, Sources& sources, const ReadOnce& read, const AfterReading& then);

}  // namespace willfit
