// `willfit why`: from what a failed run left behind to the cause and the fix.
#pragma once

#include <vector>

#include "diagnose/diagnosis.h"
#include "diagnose/log.h"
#include "diagnose/recording_rules.h"
#include "diagnose/snapshot.h"
#include "settings/sources.h"

namespace willfit {

// What a run left behind. Any part may be empty.
struct Remains {
  Log log;
  std::vector<Snapshot> snapshots;
  Recordings recordings;  // the log holds their exceptions too: see add_exceptions
};

// From the log alone.
Diagnosis diagnose(const Log& log);

// With the job or the model of the request, where it has one. A job that cannot be read is noted and left out.
Diagnosis why(const Remains& remains, const Request& request, Sources& sources);

}  // namespace willfit
