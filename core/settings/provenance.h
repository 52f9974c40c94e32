#pragma once

#include <cstdint>
#include <string>

namespace willfit {

// Bytes of a file's text in UTF-8, or of a notebook's cell. It is empty where there is nothing to edit.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;
};

// Where and how a value is written.
struct Provenance {
  enum class Origin : uint8_t { literal, variable, expression, library_default };

  std::string where;
  Span span;
  Origin origin = Origin::literal;
  bool known = true;  // false where only running the script would tell
};

}  // namespace willfit
