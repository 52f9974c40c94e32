#pragma once

#include <optional>

#include "clusters/options.h"
#include "hardware/allocation.h"

namespace willfit {

// A container's /dev/shm, unless something enlarges it.
inline constexpr int64_t container_shm = 64 * MiB;

struct DockerRun {
  size_t length = 0;                                        // of "docker run", its flags and the image, in words
  std::vector<Word> entrypoint;                             // which goes before the words that follow
  std::vector<Word> variables;                              // as NAME=value
  std::vector<std::string> passed;                          // the names of those that come from outside
  std::string folder;                                       // empty where the image decides
  std::vector<std::pair<std::string, std::string>> mounts;  // inside, and outside

  void add_mount(const std::string& outer, const std::string& inner);
  // The text with each path that lies in a mounted folder as it is outside.
  std::string outside(std::string written) const;
};

// Nothing if these words are another command.
std::optional<DockerRun> read_docker_run(std::span<const Word> words, Allocation& allocation);

// What an inference engine's image runs. Empty for any other.
std::vector<Word> entrypoint_of(const Word& image);
// The version that an image's tag stands for, as --with takes it. Empty if it says none.
std::string requirement_of(const std::string& image);

}  // namespace willfit
