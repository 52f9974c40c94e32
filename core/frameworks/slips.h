#pragma once

#include <string>
#include <vector>

#include "frameworks/reader.h"

namespace willfit {

// Tells of repairs, repeated keys and misspelt names. `leftovers` are the settings that no reader knows.
void report_slips(Reader& reader, const std::vector<Settings::Setting>& leftovers);

// For a job that lacks these settings: a sentence and a line break for each that an unread one is a slip away from.
std::string misspellings_of(const std::vector<std::string>& lacking, const Settings& settings);

// The framework's own names for the settings that bear most on memory.
std::vector<std::string> memory_settings(const Reader& reader);

}  // namespace willfit
