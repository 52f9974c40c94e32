#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace willfit {

inline constexpr int64_t KiB = 1024;
inline constexpr int64_t MiB = 1024 * KiB;
inline constexpr int64_t GiB = 1024 * MiB;

// No size or total may pass this, so adding a few of them cannot overflow.
inline constexpr int64_t largest_size = int64_t{1} << 59;

[[noreturn]] void throw_too_large();

inline int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > largest_size) throw_too_large();
  return product;
}

inline int64_t checked_sum(int64_t a, int64_t b) {
  if (a + b > largest_size) throw_too_large();
  return a + b;
}

constexpr int64_t ceil_div(int64_t n, int64_t divisor) { return (n + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t n, int64_t step) { return ceil_div(n, step) * step; }
constexpr int64_t from_gib(double gib) { return static_cast<int64_t>(gib * static_cast<double>(GiB)); }

// Reads "1.2GiB", "64 MiB" or "20TB". The unit is required, since a bare 24 could mean anything.
int64_t parse_bytes(std::string_view written, const std::string& where);

// "13.6 GiB", or "512 MiB" below one GiB.
std::string format_bytes(int64_t bytes);

}  // namespace willfit
