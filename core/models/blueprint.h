#pragma once

#include "models/architecture.h"
#include "models/module.h"

namespace willfit {

// What a block is built from. It must outlive the model.
struct Blueprint {
  const Architecture& model;
  const ModelCode& code;
  DType dtype;
  Runtime& runtime;
};

}  // namespace willfit
