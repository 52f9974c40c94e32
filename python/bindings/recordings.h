#pragma once

#include <nanobind/nanobind.h>

namespace willfit {

// What `watch` and `diff` need of the core.
void bind_recordings(nanobind::module_& module);

}  // namespace willfit
