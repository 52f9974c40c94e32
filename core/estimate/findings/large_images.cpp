// Qwen's processor lets an image become 16,384 tokens, and every row encodes its own copy.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {

void find_large_images(const Estimate& estimate, std::vector<Finding>& found) {
  constexpr int64_t modest_tokens = 512;
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  const auto& vision = job.architecture.vision;
  if (!vision || vision->tokens > 0 || job.rows.image_tokens <= modest_tokens || estimate.gpu_verdict == Verdict::fits)
    return;

  Job changed = job;
  changed.rows.image_tokens = modest_tokens;
  if (job.new_tokens() > 0) changed.rows.tokens -= job.rows.image_tokens - modest_tokens;
  const Named& setting = reading.names.image_cap;
  const int64_t side = vision->patch * vision->merge;
  found.push_back({.code = "large-images",
                   .severity = Severity::warning,
                   .settings = {setting},
                   .message = text("{} lets an image become {} tokens, and every row encodes its own copy of it.",
                                   setting.where.empty() ? text("The default of {}", setting.name) : setting.name,
                                   with_commas(job.rows.image_tokens)),
                   .fix = text("Set {} to {}, which is {} tokens: {}. The model sees less detail.", setting.name,
                               modest_tokens * side * side, modest_tokens, estimate.describe_change(changed))});
}

}  // namespace willfit
