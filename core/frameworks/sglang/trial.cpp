#include <algorithm>

#include "frameworks/deployments.h"
#include "frameworks/sglang/job.h"

namespace willfit {

SglangRun SglangTrial::run_on(const SglangJob& job, Luck luck, int64_t capacity, Trace* trace) const {
  Sglang options = job.engine(reading_);
  options.luck = luck;
  const ContextSize context = with_sglang_collectives(job.card, options).context;
  CudaSetup cuda = reading_.job.cuda;
  cuda.context_bytes = from_gib(Spread{context.low, context.usual, context.high}.at(luck));

  Device device(capacity, Device::AfterFailure::grow_to_fit);
  Process process(device, cuda, reading_.job.parallelism, trace);
  SglangEngine engine(options, reading_.job.architecture, process);
  engine.start();
  process.enter(Phase::serve);
  const SglangPools::Sizes& sizes = engine.sizes();
  const int64_t batch = std::min(job.batch.value_or(options.most_requests.value_or(options.usual_batch)),
                                 std::max<int64_t>(sizes.most_requests, 1));
  engine.encode_image(job.image_tokens);
  engine.step(options.step_tokens, batch, job.sampling);

  const auto held = [&](int64_t tokens) { return engine.pools().requests_held(sizes, tokens); };
  const int64_t longest = std::min(options.context_tokens, options.most_tokens.value_or(largest_size));
  const int64_t wanted = std::min(job.request_tokens.value_or(options.step_tokens), longest);
  const int64_t asked_about = std::min(job.sampling.longest_prompt.value_or(largest_size), options.context_tokens);
  return {
      .outcome = {.peaks = process.watched().peaks(),
                  .device_peak = device.peak(),
                  .host = process.host.peaks(),
                  .failure = device.failure(),
                  .engine = EngineFigures{.kv_tokens = sizes.tokens, .requests = count_requests(asked_about, held)}},
      .accounts = engine.accounts(),
      .sizes = sizes,
      .request_tokens = wanted,
      .least_pool = engine.pools().bytes_for(std::max(wanted / options.page_tokens, int64_t{1}) * options.page_tokens),
      .longest_request = std::min(sizes.tokens, options.context_tokens),
      .batch = batch,
      .context = cuda.context_bytes};
}

SglangRun SglangTrial::run(const SglangJob& job, Luck luck, Trace* trace) const {
  return run_on(job, luck, std::max<int64_t>(job.card.capacity - job.card.in_use, 0), trace);
}

// The default sets a reserve aside, so it is another fraction on another card.
int64_t SglangTrial::card_with_default_share(SglangJob job, int64_t share, int64_t taken_before) const {
  const int64_t given = job.card.capacity;
  const auto is_enough = [&](int64_t capacity) {
    job.card.capacity = capacity;
    return job.engine(reading_).fraction * static_cast<double>(capacity - taken_before) >= static_cast<double>(share);
  };
  const bool has_enough = is_enough(given);
  int64_t small = has_enough ? 0 : given;
  int64_t large = has_enough ? given : given + (2 * std::min(share, largest_size / 4)) + (64 * GiB);
  while (large - small > MiB) {
    const int64_t middle = small + ((large - small) / 2);
    (is_enough(middle) ? large : small) = middle;
  }
  return large;
}

// The fraction must hold the weights and one request, and all else must fit in the rest. On another card both would
// grow or shrink with it. Where the given card is too small for the second, its own pool is kept.
int64_t SglangTrial::least_capacity(const SglangJob& job, Luck luck) const {
  const SglangRun squeezed = run_on(job, luck, 0, nullptr);
  const SglangEngine::Accounts& accounts = squeezed.accounts;
  const double fraction = job.engine(reading_).fraction;
  const int64_t capacity = job.card.capacity;
  const int64_t taken_before = capacity - accounts.free_at_start;
  const auto card_where = [&](int64_t bytes, double share) {
    return taken_before +
           static_cast<int64_t>(std::min(static_cast<double>(bytes) / share, static_cast<double>(largest_size)));
  };

  const int64_t in_share = accounts.spent + std::clamp<int64_t>(accounts.left, 0, accounts.pool);
  const int64_t simulated = squeezed.outcome.device_peak + job.card.in_use - taken_before - in_share;
  const auto beside = static_cast<int64_t>(static_cast<double>(simulated) * (1 + Spread{-doubt_, 0, doubt_}.at(luck)));
  const int64_t used = taken_before + in_share + beside;
  const int64_t least_share = accounts.spent + squeezed.least_pool;
  int64_t serving = fraction < 1 ? std::min(card_where(beside, 1 - fraction), capacity) : capacity;
  if (used > capacity || job.asked.most_tokens) serving = used;
  const int64_t holding =
      job.asked.fraction ? card_where(least_share, fraction) : card_with_default_share(job, least_share, taken_before);
  return std::max({serving, holding, taken_before + least_share + beside});
}

Need SglangTrial::need(const SglangJob& job) const {
  const int64_t best = least_capacity(job, Luck::usual);
  return {.low = std::min(best, least_capacity(job, Luck::low)),
          .best = best,
          .high = std::max(best, least_capacity(job, Luck::high))};
}

int64_t SglangTrial::longest_context(const SglangJob& job) const {
  return longest_that_passes(job.engine(reading_).context_tokens, [&](int64_t tokens) {
    SglangJob shorter = job;
    shorter.asked.context_tokens = tokens;
    shorter.request_tokens = std::min(tokens, job.sampling.longest_prompt.value_or(tokens));
    return fits(shorter);
  });
}

}  // namespace willfit
