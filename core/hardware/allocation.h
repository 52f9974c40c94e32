#pragma once

#include <optional>
#include <string>

#include "hardware/hardware.h"

namespace willfit {

// What the user's own files ask of a cluster or of a container, for each node.
struct Allocation {
  template <typename T>
  struct Stated {
    T value{};  // zero or empty where nothing is stated
    std::string where;

    explicit operator bool() const { return value != T{}; }
  };

  Stated<int64_t> nodes;
  Stated<int64_t> gpus;
  Stated<int64_t> tasks;
  bool starts_tasks = false;  // each with a copy of the command, as srun does
  Stated<std::string> card;
  Stated<std::string> machine;
  Stated<std::string> image;
  Stated<int64_t> ram;
  Stated<int64_t> shm;  // `largest_size` where only the RAM limits it
  std::optional<FileCache> file_cache;
};

// By a cluster's name for it, such as "nvidia-h100-mega-80gb". Null if that is not one known card.
const Card* card_named(const std::string& label);

// The request's options come first, then the allocation, then this machine.
Hardware resolve_hardware(const Request& request, Sources& sources, const Allocation& allocation);

}  // namespace willfit
