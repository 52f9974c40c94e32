// Which releases of each package exist, and which go together.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "settings/version.h"

namespace willfit {

struct Release {
  Version version;
  int date = 0;  // yymmdd
};

// The packages whose versions bear on memory, those that depend on others first.
std::span<const std::string_view> tracked_packages();

// Oldest first.
std::vector<Release> releases_of(std::string_view package);

// Whether neither release's requirements rule the other out.
bool go_together(std::string_view package, Version version, std::string_view other, Version other_version);

}  // namespace willfit
