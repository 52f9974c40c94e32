#include "settings/syntax.h"

#include <algorithm>

#include "base/text.h"

namespace willfit {

const Syntax& Syntax::operator[](std::string_view wanted) const {
  static const Syntax absent;
  const auto found = std::ranges::find(children, wanted, &Syntax::role);
  return found == children.end() ? absent : *found;
}

std::vector<const Syntax*> Syntax::all(std::string_view wanted) const {
  std::vector<const Syntax*> found;
  for (const Syntax& child : children) {
    if (child.role == wanted) found.push_back(&child);
  }
  return found;
}

const std::string& Syntax::text() const {
  static const std::string nothing;
  const auto* string = value.get<std::string>();
  return string ? *string : nothing;
}

std::string Syntax::where() const {
  if (!file) return {};
  return line > 0 ? willfit::text("{}:{}", *file, line) : *file;
}

}  // namespace willfit
