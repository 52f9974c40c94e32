#pragma once

#include <nanobind/nanobind.h>

#include "diagnose/why.h"

namespace willfit {

// From a willfit.inputs.remains.Remains. This reads its logs.
Remains to_remains(nanobind::handle given);

}  // namespace willfit
