// A setting that has no effect, often because the release knows it by another name.
#include "estimate/findings.h"

namespace willfit {

void find_ignored_setting(const Estimate& estimate, std::vector<Finding>& found) {
  for (const Objection& objection : estimate.reading.ignored) {
    found.push_back({.code = "ignored-setting",
                     .severity = Severity::warning,
                     .settings = {objection.setting},
                     .message = objection.reason,
                     .fix = objection.fix});
  }
}

}  // namespace willfit
