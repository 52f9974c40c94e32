#pragma once

#include <nanobind/nanobind.h>

#include "settings/syntax.h"

namespace willfit {

// From a willfit.inputs.syntax.Node.
Syntax from_python_tree(nanobind::handle root, const std::string& name);

}  // namespace willfit
