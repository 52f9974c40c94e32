#pragma once

#include <optional>
#include <string_view>

#include "settings/version.h"

namespace willfit {

// A framework that brings its own versions of the other packages.
bool pins_others(std::string_view package);

// The newest version of `needed` that a release of such a framework installs, if it says.
std::optional<Version> pinned_version(std::string_view framework, Version release, std::string_view needed);

}  // namespace willfit
