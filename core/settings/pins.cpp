#include "settings/pins.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace willfit {
namespace {

struct Pins {
  std::string_view framework;
  Version since;
  std::string_view versions;  // of `columns`; a dash for none
};

constexpr auto columns =
    std::to_array<std::string_view>({"trl", "transformers", "peft", "accelerate", "bitsandbytes", "deepspeed"});

// From each release's requirements. For a range, the newest that it allowed when the release came out.
constexpr std::array table{
    Pins{"axolotl", {0, 8, 0}, "0.16.0 4.50.3 0.15.0 1.5.2 0.45.4 0.15.4"},
    Pins{"axolotl", {0, 8, 1}, "0.16.1 4.51.0 0.15.1 1.6.0 0.45.4 0.15.4"},
    Pins{"axolotl", {0, 9, 0}, "0.17.0 4.51.3 0.15.2 1.6.0 0.45.4 0.15.4"},
    Pins{"axolotl", {0, 10, 0}, "0.18.1 4.52.3 0.15.2 1.7.0 0.45.4 0.17.0"},
    Pins{"axolotl", {0, 11, 0}, "0.18.2 4.53.1 0.15.2 1.8.1 0.46.0 0.17.1"},
    Pins{"axolotl", {0, 12, 0}, "0.21.0 4.55.0 0.17.0 1.10.0 0.46.1 0.17.2"},
    Pins{"axolotl", {0, 12, 2}, "0.21.0 4.55.2 0.17.0 1.10.0 0.47.0 0.17.2"},
    Pins{"axolotl", {0, 13, 0}, "0.25.0 4.57.1 0.18.0 1.11.0 0.48.2 0.18.2"},
    Pins{"axolotl", {0, 13, 2}, "0.27.0 4.57.6 0.18.1 1.12.0 0.49.1 0.18.2"},
    Pins{"axolotl", {0, 14, 0}, "0.27.1 5.0.0 0.18.1 1.12.0 0.49.1 0.18.2"},
    Pins{"axolotl", {0, 15, 0}, "0.29.0 5.3.0 0.18.1 1.13.0 0.49.1 0.18.2"},
    Pins{"axolotl", {0, 16, 0}, "0.29.0 5.4.0 0.18.1 1.13.0 0.49.1 0.18.2"},
    Pins{"axolotl", {0, 16, 1}, "0.29.0 5.5.0 0.18.1 1.13.0 0.49.1 0.18.2"},
    Pins{"axolotl", {0, 17, 0}, "1.5.1 5.9.0 0.19.1 1.13.0 0.49.1 0.18.9"},
    Pins{"axolotl", {0, 18, 0}, "1.8.0 5.14.1 0.19.1 1.13.0 0.49.1 0.18.9"},
    Pins{"axolotl", {0, 19, 0}, "1.9.0 5.16.1 0.20.0 1.13.0 0.50.2 0.18.9"},
    Pins{"axolotl", {0, 20, 0}, "1.13.0 5.17.0 0.21.0 1.15.0 0.50.2 0.19.7"},
    Pins{"axolotl", {0, 21, 0}, "1.14.1 5.20.1 0.21.2 1.15.0 0.50.2 0.19.7"},
    Pins{"llamafactory", {0, 9, 0}, "0.9.6 4.45.0 0.12.0 0.33.0 - 0.14.4"},
    Pins{"llamafactory", {0, 9, 1}, "0.9.6 4.46.1 0.12.0 1.0.1 - 0.14.4"},
    Pins{"llamafactory", {0, 9, 2}, "0.9.6 4.49.0 0.12.0 1.2.1 - 0.16.4"},
    Pins{"llamafactory", {0, 9, 3}, "0.9.6 4.52.4 0.15.2 1.7.0 - 0.16.9"},
    Pins{"llamafactory", {0, 9, 4}, "0.24.0 4.57.1 0.17.1 1.11.0 - 0.16.9"},
    Pins{"llamafactory", {0, 9, 5}, "0.24.0 5.6.0 0.18.1 1.11.0 - -"},
    Pins{"openrlhf", {0, 7, 0}, "- 4.50.0 - - - 0.16.5"},
    Pins{"openrlhf", {0, 7, 5}, "- 4.51.3 - - - 0.16.7"},
    Pins{"openrlhf", {0, 8, 5}, "- 4.52.4 - - - 0.17.1"},
    Pins{"openrlhf", {0, 8, 9}, "- 4.54.1 - - - 0.17.4"},
    Pins{"openrlhf", {0, 8, 10}, "- 4.55.2 - - - 0.17.5"},
    Pins{"openrlhf", {0, 8, 11}, "- 4.56.1 - - - 0.17.6"},
    Pins{"openrlhf", {0, 9, 0}, "- 4.57.0 - - - 0.18.1"},
    Pins{"openrlhf", {0, 9, 1}, "- 4.57.3 - - - 0.18.3"},
    Pins{"openrlhf", {0, 9, 3}, "- 4.57.6 - - - 0.18.5"},
    Pins{"openrlhf", {0, 9, 5}, "- 5.3.0 - - - 0.18.7"},
    Pins{"openrlhf", {0, 9, 10}, "- 5.5.0 - - - 0.18.9"},
    Pins{"openrlhf", {0, 10, 4}, "- 5.7.0 - - - 0.19.1"},
    Pins{"openrlhf", {0, 11, 0}, "- 5.15.0 - - - 0.19.5"},
    Pins{"openrlhf", {0, 11, 2}, "- 5.15.0 - - - 0.19.6"},
    Pins{"nemo-rl", {0, 7}, "- 5.8.1 - - - -"},
    Pins{"torchtune", {0, 2}, "- - - - - -"},
    Pins{"torchtitan", {0, 0}, "- - - - - -"},
    Pins{"verl", {0, 3}, "- - - - - -"},
    Pins{"verl", {0, 9}, "- 5.10.4 - - - -"},
    // Only the limits that held back a release which was out by then.
    Pins{"ms-swift", {3, 0}, "0.11.4 - - - - -"},
    Pins{"ms-swift", {3, 1}, "- - - - - -"},
    Pins{"ms-swift", {3, 7}, "0.20.0 - - - - -"},
    Pins{"ms-swift", {3, 9}, "0.23.1 - - - - -"},
    Pins{"ms-swift", {3, 10}, "0.24.0 4.57.1 - - - -"},
    Pins{"ms-swift", {3, 12}, "0.24.0 4.57.3 - - - -"},
    Pins{"ms-swift", {4, 0}, "0.28.0 - - - - -"},
    Pins{"ms-swift", {4, 1}, "0.29.1 - - - - -"},
    Pins{"ms-swift", {4, 6}, "0.29.1 - 0.20.0 - - -"},
    // Of about one release a month. Most only set limits, and the rest follows from the date.
    Pins{"unsloth", {2024, 8}, "0.8.6 - - - - -"},
    Pins{"unsloth", {2024, 10}, "0.11.1 4.44.2 - - - -"},
    Pins{"unsloth", {2024, 11}, "- - - - - -"},
    Pins{"unsloth", {2025, 3, 19}, "0.15.2 - - - - -"},
    Pins{"unsloth", {2025, 5, 9}, "- - - - - -"},
    Pins{"unsloth", {2025, 9, 11}, "0.23.0 4.56.2 - - - -"},
    Pins{"unsloth", {2025, 10, 12}, "0.23.0 4.57.1 - - - -"},
    Pins{"unsloth", {2025, 11, 4}, "0.24.0 4.57.2 - - - -"},
    Pins{"unsloth", {2025, 12, 10}, "0.24.0 4.57.3 - - - -"},
    Pins{"unsloth", {2026, 3, 18}, "0.24.0 5.3.0 - - - -"},
    Pins{"unsloth", {2026, 6, 9}, "0.24.0 5.5.0 - - - -"},
    Pins{"unsloth", {2026, 10, 9}, "1.15.0 5.17.0 - - - -"},
};

}  // namespace

bool pins_others(std::string_view package) { return std::ranges::count(table, package, &Pins::framework) > 0; }

std::optional<Version> pinned_version(std::string_view framework, Version release, std::string_view needed) {
  const Pins* found = nullptr;
  for (const Pins& row : table) {
    if (row.framework == framework && (!found || row.since <= release)) found = &row;
  }
  const auto* column = std::ranges::find(columns, needed);
  if (!found || column == columns.end()) return std::nullopt;
  return parse_version(split(found->versions, " ")[column - columns.begin()]);
}

}  // namespace willfit
