#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace willfit {

struct Version {
  int major = 0;
  int minor = 0;
  int patch = 0;

  auto operator<=>(const Version&) const = default;
  std::string str() const;
};

// The release numbers at the front of "2.8.0+cu126" or "5.0.0.dev0".
std::optional<Version> parse_version(std::string_view written);

}  // namespace willfit
