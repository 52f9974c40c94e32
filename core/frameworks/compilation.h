#pragma once

#include "frameworks/reader.h"

namespace willfit {

// Trainer's `torch_compile`, and Accelerate's dynamo settings.
void read_compilation(Reader& reader);

// Says what is assumed of a compiled job, whoever read it. Call it when the whole job is read.
void note_compilation(Reader& reader);

}  // namespace willfit
