// A setting at which the framework stops with an error.
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_refused_setting(const Estimate& estimate, std::vector<Finding>& found) {
  for (const Objection& objection : estimate.reading.refused) {
    found.push_back({.code = "refused-setting",
                     .severity = Severity::error,
                     .settings = {objection.setting},
                     .message = objection.reason,
                     .fix = objection.fix});
  }
}

}  // namespace

const Rule refused_setting_rule{
    .find = find_refused_setting,
    .pages = {{.code = "refused-setting",
               .severities = "error",
               .what = "This release raises an error at the setting.",
               .why = "Its source checks for this combination.",
               .fix = "As the message says."}},
};

}  // namespace willfit
