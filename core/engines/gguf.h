#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"
#include "engines/ggml_type.h"
#include "settings/sources.h"

namespace willfit {

struct GgufTensor {
  std::string name;
  const GgmlType* type = nullptr;
  Shape shape;  // in ggml's order: the length of a row comes first

  int64_t size(int axis) const { return axis < shape.rank() ? shape[axis] : 1; }
  int64_t bytes() const { return type->bytes(shape.elements()); }
};

// What stands before a GGUF file's data.
struct GgufHeader {
  std::string name;     // for messages
  Value::Map metadata;  // without long texts and long lists, such as the tokenizer's
  std::vector<GgufTensor> tensors;
  int64_t missing_bytes = 0;  // by which the file is shorter than its tensors need
};

// Reads the header alone, and those of the other parts where the file is the first of several.
// Nothing if there is no such file. A damaged or cut header throws BadInput.
std::optional<GgufHeader> read_gguf(Sources& sources, const FilePlace& file);

}  // namespace willfit
