// GCSFuse's file cache, where it lies in RAM.
#pragma once

#include <optional>
#include <span>

#include "clusters/located.h"
#include "host/file_cache.h"
#include "settings/command.h"

namespace willfit {

// Of the `gcsfuse` command's arguments.
std::optional<FileCache> cache_of_command(std::span<const Word> arguments);

// Of a pod on GKE. `claimed` are the specs of the persistent volumes beside it.
std::optional<FileCache> cache_of_pod(const Located& pod, const std::vector<Located>& claimed);

}  // namespace willfit
