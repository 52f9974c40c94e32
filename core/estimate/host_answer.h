#pragma once

#include "estimate/estimate.h"

namespace willfit {

// The `host` and `shm` keys of the JSON.
Value::Map host_answer(const Estimate& estimate);
Value::Map shm_answer(const Estimate& estimate);

}  // namespace willfit
