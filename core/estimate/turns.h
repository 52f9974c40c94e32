// What a report says of a job whose roles take turns.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/estimate.h"

namespace willfit {

// Where roles have cards of their own, simulates each group, and makes the fullest the job's.
void watch_fullest_roles(Reading& reading);

// The role in whose turn the peak lies. Null where it is an engine's.
const Role* role_at_peak(const Estimate& estimate);

std::string describe_turns(const Job& job, const Turns& turns);
// Nothing where the usual words hold.
std::optional<std::string> describe_turn_part(const Estimate& estimate, const Turns& turns, Part part);

// For the table of evidence.
std::vector<std::string> turn_paths(const Job& job, const Turns& turns);

}  // namespace willfit
