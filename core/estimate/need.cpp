#include "estimate/need.h"

#include <algorithm>
#include <array>
#include <future>

#include "engines/vllm_options.h"
#include "estimate/evidence.h"
#include "loops/pretrain.h"
#include "loops/turn_engine.h"

namespace willfit {
namespace {

constexpr int most_attempts = 4;

// No run or trace of that loop has been compared, and Inductor's kernels were not seen. Twice that of other paths that
// are known from source is a judgement.
constexpr double doubt_of_turns = 0.1;

// Measured runs of torchtune and torchtitan bear out their compiled layers, though for Llama alone. Elsewhere only what
// a compiled graph saves has been compared, and no kernel of Inductor's. Both figures are judgements.
double doubt_of_compiling(const Job& job) { return job.recipe ? 0.05 : 0.1; }

int64_t usable(const Gpu& gpu) { return std::max<int64_t>(gpu.capacity - gpu.in_use, 0); }

Outcome run_growing(const Job& job, int64_t capacity) {
  Device device(capacity, Device::AfterFailure::grow_to_fit);
  return train(job, device);
}

// The capacity that a run turned out to want.
int64_t wanted(const Job& job, const Outcome& outcome) {
  const auto allowed = static_cast<double>(outcome.peaks.reserved) / job.cuda.allocator.memory_fraction;
  return std::max(outcome.device_peak, static_cast<int64_t>(std::min(allowed, static_cast<double>(largest_size))));
}

// On a larger card the allocator keeps more of its cache, and so fragments differently. Each attempt therefore
// runs at the capacity that the last one wanted, until one gets through.
int64_t settle(const Job& job, int64_t capacity) {
  for (int attempt = 0; attempt < most_attempts; ++attempt) {
    const Outcome outcome = run_growing(job, capacity);
    if (!outcome.failure) break;
    capacity = wanted(job, outcome);
  }
  return capacity;
}

struct Squeeze {
  Outcome outcome;
  int64_t least_capacity = 0;
};

// The run on the real card has the last word on which side of its capacity the answer lies.
Squeeze squeeze(const Job& job, const Gpu& gpu, const std::function<Outcome()>& run_on_card) {
  const Outcome squeezed = run_growing(job, 0);
  const int64_t start = wanted(job, squeezed);
  const Outcome on_card = run_on_card();
  if (on_card.failure) return {squeezed, settle(job, std::max(start, usable(gpu)))};
  return {squeezed, std::min({settle(job, start), wanted(job, on_card), usable(gpu)})};
}

Job with_engine_luck(Job job, Luck luck) {
  if (job.turns) job.turns->luck = luck;
  if (!job.grpo || !job.grpo->engine) return job;
  Vllm engine = *job.grpo->engine;
  engine.luck = luck;
  job.grpo->engine = std::make_shared<Vllm>(engine);
  return job;
}

// An engine refuses to start unless its share holds one sequence. 0 if it does so on the given card.
int64_t capacity_for_engine(const Job& job, const Outcome& outcome) {
  const auto engine = engine_share_of(job);
  if (!engine || !outcome.engine) return 0;
  const auto least = static_cast<int64_t>(static_cast<double>(outcome.engine->least_share) / engine->share);
  return least > engine->card_capacity ? least : 0;
}

// A 16-bit weight takes a byte and a half more than a packed one.
int64_t maybe_unpacked(const Job& job, const Outcome& outcome) {
  if (job.grpo && job.grpo->engine_shares_weights) return 0;  // the pool gives way to them
  return static_cast<int64_t>(1.5 * job.loading.share_maybe_unpacked *
                              static_cast<double>(outcome.model.packed_parameters));
}

// The pool of CUDA graphs is not given back between steps, so the optimizer's step cannot use it.
int64_t beside_graph_pool(const Job& job, const Outcome& outcome) {
  const auto& phases = outcome.peaks.phases;
  const auto& step = phases[static_cast<size_t>(Phase::optimizer)];
  const auto& between_steps = phases[static_cast<size_t>(Phase::save)];
  if (!job.compilation.uses_cuda_graphs || !step || !between_steps) return 0;
  return std::max<int64_t>(step->allocated - between_steps->allocated, 0);
}

// What cannot be known from the job goes the other way: rows differ in length, routing is uneven, segments lie
// in the opposite order, and Dynamo gives up.
Job with_other_luck(Job job) {
  job.cuda.prefers_oldest_segment = !job.cuda.prefers_oldest_segment;
  job.rows.uneven = job.rows.may_differ && (!job.generation || job.generation->rows > 1);
  job.code.has_busy_expert = true;
  if (job.may_break_graphs()) job.compilation = {};
  return with_engine_luck(megatron::with_busy_experts(job), Luck::high);
}

int64_t margin(const Job& job, const Outcome& outcome, double doubt) {
  if (job.turns) doubt = std::max(doubt, doubt_of_turns);
  if (job.compilation.is_on() || job.loss.compiled) doubt = std::max(doubt, doubt_of_compiling(job));
  const auto passing = static_cast<double>(std::max<int64_t>(outcome.peaks.allocated - outcome.resident, 0));
  return static_cast<int64_t>(doubt * passing +
                              job.architecture.doubt_in_weights * static_cast<double>(outcome.resident));
}

int64_t context_above_usual(const Gpu& gpu) { return from_gib(gpu.context.high - gpu.context.usual); }

// What the top of the range allows for beside the margin.
int64_t unseen_at_most(const Job& job, const Gpu& gpu, const Outcome& outcome) {
  return context_above_usual(gpu) + maybe_unpacked(job, outcome) + beside_graph_pool(job, outcome);
}

}  // namespace

std::string_view name_of(Verdict verdict) {
  constexpr std::array names{"fits", "tight", "oom"};
  return names[static_cast<size_t>(verdict)];
}

Outcome run_on(const Job& job, const Gpu& gpu, Trace* trace) {
  Device device(usable(gpu));
  return train(job, device, {.trace = trace});
}

Sizing find_need(const Job& job, const Gpu& gpu, double doubt, Trace* trace) {
  const Job other = with_other_luck(job);
  const std::shared_future<Outcome> own_on_card = std::async([&] { return run_on(job, gpu, trace); });
  std::future<Outcome> other_on_card = std::async([&] { return run_on(other, gpu); });
  std::future<Squeeze> beside = std::async([&] { return squeeze(other, gpu, [&] { return other_on_card.get(); }); });
  const auto [squeezed, best] = squeeze(job, gpu, [&] { return own_on_card.get(); });
  const Outcome& on_card = own_on_card.get();
  const auto [other_squeezed, other_best] = beside.get();
  int64_t lowest = std::min({best, other_best, wanted(job, squeezed), wanted(other, other_squeezed)});
  int64_t highest = std::max(best, other_best);
  if (job.may_break_graphs()) {
    Job eager = job;
    eager.compilation = {};
    highest = std::max(highest, squeeze(eager, gpu, [&] { return run_on(eager, gpu); }).least_capacity);
  }
  if (on_card.engine) lowest = std::min(lowest, wanted(job, run_growing(with_engine_luck(job, Luck::low), 0)));
  const int64_t for_engine = capacity_for_engine(job, on_card);
  const int64_t context_below_usual = from_gib(gpu.context.usual - gpu.context.low);
  const int64_t above = margin(job, squeezed, doubt) + unseen_at_most(job, gpu, on_card);
  return {on_card,
          {.low = std::max(gpu.in_use + lowest - margin(job, squeezed, doubt), for_engine) - context_below_usual,
           .best = std::max(gpu.in_use + best, for_engine),
           .high = std::max(gpu.in_use + highest + above, capacity_for_engine(other, other_squeezed))}};
}

Outcome run_squeezed(const Job& job) { return run_growing(job, 0); }

Need find_need_quickly(const Job& job, const Gpu& gpu, double doubt) {
  return sketch_need(job, gpu, run_squeezed(job), doubt);
}

Need sketch_need(const Job& job, const Gpu& gpu, const Outcome& squeezed, double doubt) {
  const int64_t best = gpu.in_use + wanted(job, squeezed);
  const int64_t for_engine = capacity_for_engine(job, squeezed);
  const int64_t above = margin(job, squeezed, doubt) + unseen_at_most(job, gpu, squeezed);
  return {
      .low = std::max(best - margin(job, squeezed, doubt), for_engine) - from_gib(gpu.context.usual - gpu.context.low),
      .best = std::max(best, for_engine),
      .high = std::max(best + above, for_engine)};
}

int64_t longest_row_that_fits(const Job& job, const Gpu& gpu, double doubt) {
  const auto with_length = [&](int64_t tokens) {
    Job shorter = job;
    shorter.rows.tokens = tokens;
    return shorter;
  };
  // One run says whether a length is near enough to be worth the several that a verdict takes.
  const auto may_fit = [&](int64_t tokens) {
    const Outcome outcome = run_growing(with_other_luck(with_length(tokens)), 0);
    return outcome.device_peak + margin(job, outcome, doubt) + context_above_usual(gpu) <= usable(gpu);
  };
  const auto fits = [&](int64_t tokens) {
    return find_need(with_length(tokens), gpu, doubt).need.on(gpu) == Verdict::fits;
  };

  if (!may_fit(1)) return 0;
  int64_t good = 1;
  for (int64_t bad = job.rows.tokens; bad - good > std::max<int64_t>(good / 100, 1);) {
    const int64_t middle = good + (bad - good) / 2;
    (may_fit(middle) ? good : bad) = middle;
  }
  // Fragmentation does not grow steadily with the length, so the answer is confirmed, in ever longer strides.
  for (int64_t stride = std::max<int64_t>(good / 100, 1); good > 0 && !fits(good); stride *= 2) {
    good = std::max<int64_t>(good - stride, 0);
  }
  return good;
}

}  // namespace willfit
