#include "settings/version.h"

#include <charconv>

#include "base/text.h"

namespace willfit {

std::string Version::str() const {
  const bool is_build = major >= 1000 && minor == 0 && patch == 0;  // as llama.cpp counts
  return is_build ? text("b{}", major) : text("{}.{}.{}", major, minor, patch);
}

std::optional<Version> parse_version(std::string_view written) {
  if (written.starts_with('v')) written.remove_prefix(1);
  Version version;
  for (int* part : {&version.major, &version.minor, &version.patch}) {
    const auto [end, error] = std::from_chars(written.data(), written.data() + written.size(), *part);
    if (error != std::errc() || *part < 0) return part == &version.major ? std::nullopt : std::optional(version);
    written.remove_prefix(end - written.data());
    if (!written.starts_with('.')) break;
    written.remove_prefix(1);
  }
  return version;
}

}  // namespace willfit
