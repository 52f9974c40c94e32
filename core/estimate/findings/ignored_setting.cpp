// A setting that has no effect, often because the release knows it by another name.
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_ignored_setting(const Estimate& estimate, std::vector<Finding>& found) {
  for (const Objection& objection : estimate.reading.ignored) {
    found.push_back({.code = "ignored-setting",
                     .severity = Severity::warning,
                     .settings = {objection.setting},
                     .message = objection.reason,
                     .fix = objection.fix});
  }
}

}  // namespace

const Rule ignored_setting_rule{
    .find = find_ignored_setting,
    .pages = {{.code = "ignored-setting",
               .severities = "warning",
               .what = "A setting has no effect.",
               .why = "Often this release knows it by another name, or the method does not use it.",
               .fix = "As the message says."}},
};

}  // namespace willfit
