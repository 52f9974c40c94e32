// A setting at which the framework stops with an error.
#include "estimate/findings.h"

namespace willfit {

void find_refused_setting(const Estimate& estimate, std::vector<Finding>& found) {
  for (const Objection& objection : estimate.reading.refused) {
    found.push_back({.code = "refused-setting",
                     .severity = Severity::error,
                     .settings = {objection.setting},
                     .message = objection.reason,
                     .fix = objection.fix});
  }
}

}  // namespace willfit
