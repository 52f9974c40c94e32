// A model with learned positions has no embedding for a later one, and CUDA asserts.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_rows_past_positions(const Estimate& estimate, std::vector<Finding>& found) {
  const Reading& reading = estimate.reading;
  const Architecture& model = reading.job.architecture;
  if (model.rotary_width > 0 || reading.job.rows.tokens + reading.job.new_tokens() <= model.positions) return;
  found.push_back(
      {.code = "rows-past-positions",
       .severity = Severity::warning,
       .settings = {reading.names.length},
       .message = text(
           "This model has learned {} positions. A longer row that reaches it stops the job with a device-side assert.",
           model.positions),
       .fix = text("Set {} to {} or less.", reading.names.length.name, model.positions)});
}

}  // namespace

const Rule rows_past_positions_rule{
    .find = find_rows_past_positions,
    .pages = {{.code = "rows-past-positions",
               .severities = "warning",
               .what = "The cap on rows is longer than the model's learned positions.",
               .why = "A later position has no embedding, and CUDA asserts.",
               .fix = "Lower the cap."}},
};

}  // namespace willfit
