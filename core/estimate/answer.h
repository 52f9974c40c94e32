#pragma once

#include "base/value.h"
#include "estimate/estimate.h"

namespace willfit {

// The JSON of `check`, as docs/check.md describes it. The text report is made from the same value.
Value to_answer(const Estimate& estimate);
Value to_answer(const std::vector<Finding>& found);

}  // namespace willfit
