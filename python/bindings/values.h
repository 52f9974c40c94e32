#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "base/value.h"

namespace willfit {

// Plain Python data. A dict may have a `lines` attribute with the line of each key. `where` is for errors.
Value from_python(nanobind::handle object, const std::string& where);
nanobind::object to_python(const Value& value);

// Bytes of a file name that are not UTF-8 pass through, as they do in Python.
std::string from_python_string(nanobind::handle string);
nanobind::object to_python_string(const std::string& string);

}  // namespace willfit
