#pragma once

#include <string>
#include <vector>

#include "frameworks/reader.h"

namespace willfit {

// Tells of repairs, repeated keys and misspelt names. `leftovers` are the settings that no reader knows.
void report_slips(Reader& reader, const std::vector<Settings::Setting>& leftovers);

// The framework's own names for the settings that bear most on memory.
std::vector<std::string> memory_settings(const Reader& reader);

}  // namespace willfit
