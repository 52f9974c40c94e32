// Qwen's processor lets an image become 16,384 tokens, and every row encodes its own copy.
#include "base/text.h"
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_large_images(const Estimate& estimate, std::vector<Finding>& found) {
  constexpr int64_t modest_tokens = 512;
  const Reading& reading = estimate.reading;
  const Job& job = reading.job;
  const auto& vision = job.architecture.vision;
  if (!vision || reading.names.image_cap.name.empty() || job.rows.image_tokens <= modest_tokens ||
      estimate.gpu_verdict == Verdict::fits)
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

}  // namespace

const Rule large_images_rule{
    .find = find_large_images,
    .pages = {{.code = "large-images",
               .severities = "warning",
               .what = "One image can become thousands of tokens.",
               .why = "Qwen's processor makes a token of every 28 or 32 pixels squared, up to max_pixels, which allows "
                      "16,384 tokens by "
                      "default. Each row encodes its own copy, also the completions of one prompt.",
               .fix = "Set max_pixels, or give your largest image with --image-size."}},
};

}  // namespace willfit
