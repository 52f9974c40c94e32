// What a job's packages do to a model with linear attention or Mamba.
#pragma once

#include "frameworks/reader.h"

namespace willfit {

// For a job that transformers runs, once it is read. Settles which optional kernels it has, and says so.
void read_recurrence(Reader& reader);

}  // namespace willfit
