#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "settings/request.h"
#include "settings/sources.h"
#include "settings/version.h"

namespace willfit {

// Packages that transformers uses where they are installed. Their versions make no difference.
inline constexpr std::string_view optional_kernels = "causal-conv1d flash-linear-attention kernels mamba-ssm";

// The version of each package that the job runs with.
struct Stack {
  enum class From : uint8_t { option, environment, required, newest, script };

  struct Package {
    std::string_view name;
    Version version;
    From from = From::newest;

    bool assumed() const { return from == From::required || from == From::newest; }
  };

  const Package& operator[](std::string_view name) const;

  std::vector<Package> packages;
  std::vector<Package> unused;  // by this job, so they are not reported. A variant of it may still ask for one
  // The versions named for programs that stand alone, such as llama.cpp, as written. Their readers settle them.
  std::vector<std::pair<std::string, std::string>> programs;
  std::vector<std::string> kernels;  // those of `optional_kernels` that were named
  std::vector<std::string> notes;    // where a version was not taken as it was written
};

std::string_view name_of(Stack::From from);

// What a script's `pip install` names, and its place.
struct Requirement {
  std::string line;
  std::string where;
};

// `--with` first; then what the job's script installs; then this machine's packages, where they agree with those; then
// what those were released with; else the newest known. Of the frameworks that pin the others, only `framework` counts.
Stack resolve_stack(const Request& request, Sources& sources, std::string_view framework = {},
                    const std::vector<Requirement>& installs = {});

}  // namespace willfit
