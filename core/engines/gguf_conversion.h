#pragma once

#include "engines/gguf.h"
#include "models/architecture.h"

namespace willfit {

// The header that llama.cpp's converter would write for a model, in 16 bits and without its towers.
// Throws NotModelled for a type whose tensors it cannot name.
GgufHeader converted_header(const Architecture& model);

}  // namespace willfit
