#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "settings/command.h"

namespace willfit {

// The flags at the front of a tool's arguments, as getopt reads them: --mem=4G, --mem 4G, -N2 and -N 2.
struct ToolOptions {
  struct Option {
    std::string name;  // with its dashes
    Word value;
  };

  ToolOptions() = default;
  ToolOptions(std::span<const Word> words, bool (*takes_value)(std::string_view name));

  // The last one by any of these names. Null if there is none, or if its value cannot be known.
  const Word* last(std::string_view names) const;

  std::vector<Option> all;
  size_t length = 0;  // in words
};

}  // namespace willfit
