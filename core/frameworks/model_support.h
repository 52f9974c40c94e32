// Whether the job's transformers, and willfit, have the model's type.
#pragma once

#include "frameworks/reader.h"
#include "settings/model_lookup.h"

namespace willfit {

// Call it once the architecture is read, and before any version is. It raises an assumed release of transformers to
// one that has the type, and sizes the stand-in for an unknown type from its checkpoint.
void settle_model_support(Reader& reader, const FoundModel& found);

// For a job that transformers runs: says so if its release lacks the type.
void check_model_release(Reader& reader);

}  // namespace willfit
