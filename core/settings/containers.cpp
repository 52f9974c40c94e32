#include "settings/containers.h"

#include <algorithm>

namespace willfit {
namespace {

// Up to 24.09, from the user guide's "Software Component Versions". Each later one has the releases of NeMo and of
// Megatron-Core that came out with it.
constexpr std::array containers{
    Container{"24.05", {"2.0.0rc0", "0.7.0", "1.6.0", "2.3.0"}},
    Container{"24.07", {"2.0.0rc1", "0.8.0", "1.8.0", "2.3.0"}},
    Container{"24.09", {"2.0.0", "0.9.0", "1.10.0", "2.4.0"}},
    Container{"24.12", {"2.1.0", "0.10.0"}},
    Container{"25.02", {"2.2.0", "0.11.0"}},
    Container{"25.04", {"2.3.0", "0.12.0"}},
    Container{"25.07", {"2.4.0", "0.13.0"}},
    Container{"25.09", {"2.5.0", "0.14.0"}},
    Container{"25.11", {"2.6.0", "0.15.0"}},
    Container{"26.02", {"2.7.0", "0.16.0"}},
};

template <typename Written>
const Container& last_up_to(Version limit, Written written) {
  const Container* found = containers.data();
  for (const Container& container : containers) {
    if (const auto version = parse_version(written(container)); version && *version <= limit) found = &container;
  }
  return *found;
}

}  // namespace

std::span<const Container> nemo_containers() { return containers; }

const Container& container_tagged(Version tag) {
  return last_up_to(tag, [](const Container& container) { return container.tag; });
}

const Container& container_with(std::string_view package, Version version) {
  const auto column = std::ranges::find(Container::packages, package) - Container::packages.begin();
  return last_up_to(version, [&](const Container& container) { return container.versions[column]; });
}

}  // namespace willfit
