#include "frameworks/vllm/trial.h"

#include <algorithm>
#include <utility>

#include "frameworks/deployments.h"

namespace willfit {
namespace {

int64_t usable(const Gpu& gpu) { return std::max<int64_t>(gpu.capacity - gpu.in_use, 0); }

int64_t divided(int64_t bytes, double share) {
  return static_cast<int64_t>(std::min(static_cast<double>(bytes) / share, static_cast<double>(largest_size)));
}

}  // namespace

int64_t VllmTrial::slack(const VllmEngine::Accounts& accounts, Luck luck) const {
  return static_cast<int64_t>(Spread{-doubt_, 0, doubt_}.at(luck) * static_cast<double>(accounts.profile_peak));
}

VllmRun VllmTrial::run(const VllmJob& job, Odds odds, Device& device, Trace* trace) const {
  Vllm options = job.engine(reading_);
  options.luck = odds.luck;
  options.leanest_pool = odds.leanest_pool;
  // The need takes that look into account itself, since it takes no memory.
  const bool wants_share_free = std::exchange(options.habits.wants_share_free, false);
  const ContextSize context = job.card_with_nccl(reading_.stack).context;
  CudaSetup cuda = reading_.job.cuda;
  cuda.context_bytes = from_gib(Spread{context.low, context.usual, context.high}.at(odds.luck));

  Process process(device, cuda, reading_.job.parallelism, trace);
  VllmEngine engine(options, reading_.job.architecture, process);
  engine.start();
  process.enter(Phase::serve);
  engine.step(options.step_tokens(), options.step_sequences(), job.sampling);

  const VllmEngine::Accounts& accounts = engine.accounts();
  const int64_t length = std::min(job.sampling.longest_prompt.value_or(options.max_model_len), options.max_model_len);
  const auto held = [&](int64_t tokens) { return engine.requests_held(tokens); };
  return {
      .outcome = {.peaks = process.watched().peaks(),
                  .device_peak = device.peak(),
                  .host = process.host.peaks(),
                  .failure = device.failure(),
                  .engine = EngineFigures{.kv_tokens = engine.kv_tokens(), .requests = count_requests(length, held)}},
      .accounts = accounts,
      .pool = engine.pool_bytes(),
      .one_request = engine.cache().bytes_for(options.max_model_len),
      .least_pool = engine.least_pool_bytes(),
      .context = cuda.context_bytes,
      .least_capacity = engine.least_capacity() + divided(slack(accounts, odds.luck), options.utilization),
      .holds_one_request = engine.has_enough_blocks(),
      .found_share_free = !wants_share_free || accounts.free_at_start >= accounts.share};
}

VllmRun VllmTrial::run(const VllmJob& job, Trace* trace) const {
  Device device(usable(job.card), Device::AfterFailure::grow_to_fit);
  return run(job, {}, device, trace);
}

VllmRun VllmTrial::run_unluckiest_start(const VllmJob& job) const {
  Device device(usable(job.card), Device::AfterFailure::grow_to_fit);
  return run(job, {Luck::high, true}, device, nullptr);
}

// The share must hold one request, and what the engine does not count must fit beside the share. On another card the
// share would grow or shrink with it. Where the given card is too small for the second, its own share is kept.
int64_t VllmTrial::least_capacity(const VllmJob& job, Odds odds) const {
  const Vllm options = job.engine(reading_);
  const Gpu& card = job.card;
  Device given(usable(card), Device::AfterFailure::grow_to_fit);
  const VllmRun on_card = run(job, odds, given, nullptr);
  int64_t used = on_card.outcome.device_peak;
  if (!on_card.outcome.failure) {
    Device none(0, Device::AfterFailure::grow_to_fit);
    used = std::min(used, run(job, odds, none, nullptr).outcome.device_peak);
  }
  const VllmEngine::Accounts& accounts = on_card.accounts;
  used += card.in_use + slack(accounts, odds.luck);

  const auto with_room_beside_share = [&](int64_t beside) {
    if (accounts.share + beside > card.capacity) return accounts.share + beside;
    return options.utilization < 1 ? divided(beside, 1 - options.utilization) : 0;
  };
  const int64_t at_start =
      options.habits.wants_share_free ? with_room_beside_share(card.capacity - accounts.free_at_start) : 0;
  if (options.pool_bytes) return std::max(at_start, used);

  const int64_t without_pool = used - on_card.pool;
  const int64_t beside = without_pool - accounts.spent;
  // A pool that is sized last leaves room for the rest on any card.
  const bool leaves_room = options.habits.accounting == Vllm::Accounting::after_capture;
  int64_t serving = leaves_room ? 0 : std::min(with_room_beside_share(beside), card.capacity);
  if (used > card.capacity) serving = used;
  return std::max({at_start, serving, without_pool + on_card.least_pool, on_card.least_capacity});
}

Need VllmTrial::need(const VllmJob& job) const {
  const int64_t best = least_capacity(job, {});
  return {.low = std::min(best, least_capacity(job, {Luck::low})),
          .best = best,
          .high = std::max({best, least_capacity(job, {Luck::high}), least_capacity(job, {Luck::high, true})})};
}

bool VllmTrial::fits(const VllmJob& job) const {
  const auto within = [&](Odds odds) { return least_capacity(job, odds) <= job.card.capacity; };
  return within({Luck::high, true}) && within({Luck::high}) && within({});
}

int64_t VllmTrial::longest_context(const VllmJob& job, const std::function<bool(const VllmJob&)>& passes) const {
  return longest_that_passes(job.engine(reading_).max_model_len, [&](int64_t tokens) {
    VllmJob shorter = job;
    shorter.asked.max_model_len = tokens;
    return passes(shorter);
  });
}

}  // namespace willfit
