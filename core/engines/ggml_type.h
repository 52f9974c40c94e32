#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace willfit {

// One of ggml's element types. A quantised one packs its elements in blocks.
struct GgmlType {
  int64_t id = 0;  // in a GGUF file
  std::string_view name;
  int64_t block = 1;
  int64_t block_bytes = 0;

  bool is_quantized() const { return block > 1; }
  int64_t bytes(int64_t elements) const { return checked_product(ceil_div(elements, block), block_bytes); }
};

// Null for one that is not known.
const GgmlType* ggml_type_with_id(int64_t id);
// By a name in lower case that is known to exist.
const GgmlType& ggml_type(std::string_view name);

}  // namespace willfit
