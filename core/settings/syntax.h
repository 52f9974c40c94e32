#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "settings/provenance.h"

namespace willfit {

// A node of a script's syntax tree, with the names that Python's `ast` or tree-sitter's grammar of Bash give it.
// A notebook is a "Notebook" of one "Module" for each cell.
struct Syntax {
  std::string kind;
  std::string role;                         // the field of its parent that holds it
  Value value;                              // a constant, a name, or the text of a shell token
  std::shared_ptr<const std::string> file;  // with the cell, in a notebook
  int line = 0;
  Span span;
  std::vector<Syntax> children;

  // The first child in that role, or a node of no kind.
  const Syntax& operator[](std::string_view wanted) const;
  std::vector<const Syntax*> all(std::string_view wanted) const;
  explicit operator bool() const { return !kind.empty(); }

  // The value if it is a string, or else nothing.
  const std::string& text() const;
  std::string where() const;
};

}  // namespace willfit
