// What the recordings of `willfit watch` say about a failure.
#pragma once

#include <vector>

#include "diagnose/diagnosis.h"
#include "diagnose/log.h"

namespace willfit {
namespace recordings {
class Recording;
}

using Recordings = std::vector<const recordings::Recording*>;  // one for each node

// The exceptions that ended the job's processes, earliest first, so that the rules for logs read them.
void add_exceptions(const Recordings& nodes, Log& log);

// After the rules for logs. What was measured settles or overturns what they guessed.
void explain_recordings(const Recordings& nodes, Diagnosis& diagnosis);

// After `advise`. Drops the commands that would only collect what the recordings have.
void follow_up_recordings(const Recordings& nodes, Diagnosis& diagnosis);

}  // namespace willfit
