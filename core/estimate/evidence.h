#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frameworks/reading.h"

namespace willfit {

// Weakest first.
enum class Basis : uint8_t { approximate, source, traced, measured };
std::string_view name_of(Basis basis);

// What is known of one path through the simulation. A path that has no row is known from source alone.
struct Evidence {
  std::string_view path;
  Basis basis;
};
std::span<const Evidence> evidence_table();

// The paths that a job takes, such as "model llama" and "attention sdpa".
std::vector<std::string> paths_of(const Reading& reading);

Basis basis_of(std::string_view path);
Basis weakest_basis(const Reading& reading);

// How far off the tensors other than weights may be, as a share of them.
double doubt_of(Basis basis);

}  // namespace willfit
