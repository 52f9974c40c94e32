// Counts and sizes as schedulers and container tools spell them. Each names `where` if it is neither.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace willfit {

int64_t parse_count(std::string_view written, const std::string& where);

// Slurm, Docker and SkyPilot: "64g", "500GB" and "1T" are all powers of 1024. A bare number counts in `unit`.
int64_t parse_size(std::string_view written, int64_t unit, const std::string& where);

// Kubernetes: "512Gi" is a power of 1024, and "512G" of 1000.
int64_t parse_quantity(std::string_view written, const std::string& where);

}  // namespace willfit
