#pragma once

#include "plan/plan.h"

namespace willfit {

// The JSON of `plan`, which docs/plan.md describes. Each plan has `edits`, from which Python makes its `diff`.
Value to_answer(const Advice& advice);
Value::List plans_of(const Advice& advice);

}  // namespace willfit
