#pragma once

#include <optional>

#include "settings/sources.h"

namespace willfit {

// The settings that bear on memory in a DeepSpeed or Accelerate config that a framework ships, found by its file's
// name.
std::optional<Document> stock_config(std::string_view framework, const std::string& path);

}  // namespace willfit
