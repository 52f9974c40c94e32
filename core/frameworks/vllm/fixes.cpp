#include "frameworks/vllm/fixes.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "frameworks/deployments.h"

namespace willfit {
namespace {

constexpr int64_t fewest_batched_tokens = 256;
constexpr int64_t fewest_sequences = 16;
constexpr int most_shares_tried = 12;

}  // namespace

bool VllmFixes::is_enough(const VllmJob& changed) const {
  return aim_ == Aim::fits ? trial_.fits(changed) : trial_.run(changed).starts_and_serves();
}

bool VllmFixes::keep(const VllmJob& changed, const Named& setting, const std::string& value) {
  if (!is_enough(changed)) return false;
  found_.push_back(job_.spell(setting, value));
  return true;
}

void VllmFixes::try_shorter_context(int64_t longest_that_fits) {
  const auto passes = [&](const VllmJob& shorter) { return is_enough(shorter); };
  const int64_t tokens = aim_ == Aim::fits ? longest_that_fits : trial_.longest_context(job_, passes);
  if (tokens > 0) found_.push_back(job_.spell(job_.names.length, std::to_string(tokens)));
}

// The search starts where the usual sizes would just do.
void VllmFixes::try_shares(int direction) {
  const VllmRun run = trial_.run(job_);
  const Gpu& card = job_.card;
  const int64_t excess = run.outcome.device_peak + card.in_use - card.capacity;
  const int64_t share = direction > 0 ? run.accounts.spent + run.least_pool
                                      : std::min(run.accounts.free_at_start, run.accounts.share - excess);
  const int64_t just_enough = share / ceil_div(card.capacity, 100);
  const int64_t next = std::lround(options_.utilization * 100) + direction;
  int64_t percent = direction > 0 ? std::max(next, just_enough) : std::min(next, just_enough);
  for (int tried = 0; tried < most_shares_tried && percent > 0 && percent <= 100; ++tried, percent += direction) {
    VllmJob changed = job_;
    const double utilization = static_cast<double>(percent) / 100;
    changed.utilization = utilization;
    if (keep(changed, job_.names.utilization, text("{:g}", utilization))) return;
  }
}

void VllmFixes::try_fewer_tokens() {
  if (!options_.chunks_prompts) return;
  const int64_t fewest = std::max(fewest_batched_tokens, options_.max_sequences);
  for (int64_t tokens = options_.step_tokens() / 2; tokens >= fewest; tokens /= 2) {
    VllmJob changed = job_;
    changed.batched_tokens = tokens;
    if (keep(changed, job_.names.batched_tokens, std::to_string(tokens))) return;
  }
}

void VllmFixes::try_fewer_sequences() {
  for (int64_t count = options_.max_sequences / 4; count >= fewest_sequences; count /= 4) {
    VllmJob changed = job_;
    changed.sequences = count;
    if (keep(changed, job_.names.sequences, std::to_string(count))) return;
  }
}

void VllmFixes::try_chunks() {
  VllmJob changed = job_;
  changed.asked.chunks_prompts = true;
  if (!options_.chunks_prompts) keep(changed, job_.names.chunking, "");
}

bool VllmFixes::try_without_videos() {
  VllmJob changed = job_;
  changed.asked.videos = false;
  if (changed.engine(trial_.reading()).media_tokens == options_.media_tokens) return false;
  return keep(changed, {.name = "limit_mm_per_prompt"}, job_.is_command_line ? R"('{"video": 0}')" : R"({"video": 0})");
}

void VllmFixes::try_without_images() {
  VllmJob changed = job_;
  changed.asked.images = 0;
  changed.asked.videos = false;
  if (options_.media_tokens == 0) return;
  keep(changed, {.name = "limit_mm_per_prompt"},
       job_.is_command_line ? R"('{"image": 0, "video": 0}')" : R"({"image": 0, "video": 0})");
}

void VllmFixes::try_eager() {
  VllmJob changed = job_;
  changed.asked.eager = true;
  if (options_.graphs) keep(changed, job_.names.eager, "");
}

void VllmFixes::try_fp8_cache() {
  if (options_.fp8_cache || job_.card.compute_capability < 80) return;
  VllmJob changed = job_;
  changed.asked.fp8_cache = true;
  keep(changed, job_.names.cache_dtype, "fp8");
}

int64_t VllmFixes::try_more_cards(int64_t cards_in_all) {
  const Architecture& model = trial_.reading().job.architecture;
  const int64_t most = std::min(cards_in_all / job_.pipeline_parallel, model.heads);
  for (int64_t cards = job_.tensor_parallel + 1; cards <= most; ++cards) {
    VllmJob changed = job_;
    changed.tensor_parallel = cards;
    if (splits_evenly(model, cards) && keep(changed, job_.names.tensor_parallel, std::to_string(cards))) {
      return cards * job_.pipeline_parallel;
    }
  }
  return 0;
}

std::string VllmFixes::list() const { return any_one_of(found_); }

}  // namespace willfit
