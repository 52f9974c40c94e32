// NVIDIA's NeMo containers, whose tags stand for the versions inside them.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "settings/version.h"

namespace willfit {

struct Container {
  static constexpr std::array<std::string_view, 4> packages{"nemo-toolkit", "megatron-core", "transformer-engine",
                                                            "torch"};
  std::string_view tag;
  std::array<std::string_view, packages.size()> versions;  // empty where the container's date has to tell
};

// Oldest first.
std::span<const Container> nemo_containers();

// The last one up to this tag, or else the first.
const Container& container_tagged(Version tag);

// The last one whose release of `package` is no newer than this, or else the first.
const Container& container_with(std::string_view package, Version version);

}  // namespace willfit
