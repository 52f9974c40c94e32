#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace willfit {

// In PyTorch's order of promotion.
enum class DType : uint8_t { boolean, uint8, int8, int32, int64, float16, bfloat16, float32 };

inline constexpr std::array<uint8_t, 8> dtype_sizes{1, 1, 1, 4, 8, 2, 2, 4};
constexpr int64_t size_of(DType dtype) { return dtype_sizes[static_cast<size_t>(dtype)]; }

constexpr std::string_view name_of(DType dtype) {
  constexpr std::array names{"bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32"};
  return names[static_cast<size_t>(dtype)];
}

constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_floating(DType dtype) { return dtype >= DType::float16; }

constexpr DType promote(DType a, DType b) {
  return a != b && is_half(a) && is_half(b) ? DType::float32 : std::max(a, b);
}

}  // namespace willfit
