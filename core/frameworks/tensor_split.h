// Tensor parallelism on DTensor, for any reader.
#pragma once

#include "frameworks/reader.h"

namespace willfit {

// Sets the split, or says why the model's heads do not allow it.
void split_tensors(Reader& reader, const Named& setting, const TensorSplit& split);

}  // namespace willfit
