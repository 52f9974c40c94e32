#include "syntax_trees.h"

#include "values.h"

namespace willfit {
namespace {

namespace nb = nanobind;

Syntax convert(nb::handle node, std::shared_ptr<const std::string> file) {
  Syntax syntax{.kind = nb::cast<nb::str>(node[0]).c_str(),
                .role = nb::cast<nb::str>(node[1]).c_str(),
                .value = from_python(node[2], *file),
                .line = nb::cast<int>(node[3]),
                .span = {nb::cast<int64_t>(node[4]), nb::cast<int64_t>(node[5])}};
  if (syntax.role == "cells") file = std::make_shared<const std::string>(syntax.text());
  syntax.file = file;
  const nb::object children = node[6];
  syntax.children.reserve(nb::len(children));
  for (const nb::handle child : children) syntax.children.push_back(convert(child, file));
  return syntax;
}

}  // namespace

Syntax from_python_tree(nb::handle root, const std::string& name) {
  return convert(root, std::make_shared<const std::string>(name));
}

}  // namespace willfit
