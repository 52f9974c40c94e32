#include "diagnose/job_replay.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "base/text.h"
#include "diagnose/dimensions.h"

namespace willfit {
namespace {

using enum Cause;

// How far a replay's allocated bytes may lie from the log's, as a share of the card, and still be the same moment.
constexpr double same_moment = 0.15;

// A job on one card, allocation by allocation.
struct Run {
  Job job;
  Trace trace;
  std::vector<int64_t> before;  // the allocated bytes as each request is made
  std::optional<int32_t> failed;

  Run(Job given, const Gpu& gpu) : job(std::move(given)) {
    run_on(job, gpu, &trace);
    before.resize(trace.count() + 1);
    for (int32_t i = 0; i < trace.count(); ++i) {
      before[i + 1] += at(i).bytes;
      if (at(i).freed_before != Trace::never) before[at(i).freed_before] -= at(i).bytes;
    }
    std::partial_sum(before.begin(), before.end(), before.begin());
    if (const auto& refusal = trace.refusal(); refusal && refusal->count < trace.count()) failed = refusal->count;
  }

  const Trace::Allocation& at(int32_t index) const { return trace.allocations()[index]; }
  Cause cause_of(Part part) const {
    return willfit::cause_of(part, job.parallelism.as<Zero>() != nullptr || job.parallelism.as<Fsdp>() != nullptr);
  }
  // Weights in float32 could be half the size.
  int64_t spare_weights(int32_t index) const {
    int64_t bytes = 0;
    for (const Trace::Allocation& made : trace.alive_at(index)) {
      if (made.label.part == Part::weights && made.dtype == DType::float32) bytes += made.bytes / 2;
      if (made.label.part == Part::weight_copies && cause_of(made.label.part) == weights) bytes += made.bytes;
    }
    return bytes;
  }
  NamedTensor tensor(int32_t index) const {
    const Trace::Allocation& made = at(index);
    return {trace.name_of(made.label), {made.shape.begin(), made.shape.end()}, std::string(name_of(made.dtype))};
  }
};

// What the log says of the request.
struct Wanted {
  RequestRange size;
  std::optional<int64_t> allocated;
  int64_t room = 0;  // for tensors
  std::optional<Phase> phase;
  std::optional<Cause> cause;
};

struct Match {
  int32_t index = 0;
  double distance = 0;  // from the log's moment, as a share of the card
};

// The size before the allocator's rounding to a segment.
int64_t rounded_request(const Job& job, int64_t bytes) {
  Device none(0);
  return Context(none, job.cuda, nullptr).allocator().rounded_size(bytes);
}

std::optional<Match> find_request(const Run& run, const Wanted& wanted) {
  const auto room = static_cast<double>(std::max<int64_t>(wanted.room, 1));
  const bool rounds = std::ranges::any_of(run.job.cuda.allocator.power2_divisions, [](int64_t n) { return n > 1; });
  std::optional<Match> best;
  double least = 0;
  for (int32_t i = 0; i < run.trace.count(); ++i) {
    const Trace::Allocation& made = run.at(i);
    if (!wanted.size.holds(rounds ? rounded_request(run.job, made.requested) : made.requested)) continue;
    // Without the log's figure, the moment is one at which the request just does not fit.
    const int64_t target = wanted.allocated.value_or(std::clamp(run.before[i], wanted.room - made.bytes, wanted.room));
    const double distance = static_cast<double>(std::abs(run.before[i] - target)) / room;
    // The simulation's own failure goes first among near ones, and so does what agrees with the stack.
    double cost = distance - (run.failed == i ? same_moment / 3 : 0);
    if (wanted.phase && made.phase != *wanted.phase) cost += same_moment;
    if (wanted.cause && run.cause_of(made.label.part) != *wanted.cause) cost += same_moment;
    if (!best || cost < least) {
      best = Match{i, distance};
      least = cost;
    }
  }
  return best;
}

using Shares = std::array<int64_t, static_cast<size_t>(eval_accumulation) + 1>;

Shares shares_at(const Run& run, int32_t index) {
  Shares shares{};
  for (const Trace::Allocation& tensor : run.trace.alive_at(index)) {
    shares[static_cast<size_t>(run.cause_of(tensor.label.part))] += tensor.bytes;
  }
  return shares;
}

// The peak that the job was heading for when it failed.
int32_t peak_after(const Run& run, int32_t index) {
  const auto stage = [&](int32_t i) {
    const Phase phase = run.at(i).phase;
    return phase == Phase::backward || phase == Phase::optimizer ? Phase::forward
                                                                 : (phase == Phase::decode ? Phase::prefill : phase);
  };
  int32_t peak = index;
  for (int32_t i = index; i < run.trace.count(); ++i) {
    if (stage(i) == stage(index) && run.before[i] + run.at(i).bytes > run.before[peak] + run.at(peak).bytes) peak = i;
  }
  return peak;
}

std::string describe(const Shares& shares) {
  std::array<size_t, std::tuple_size_v<Shares>> order{};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) { return shares[a] > shares[b]; });
  std::vector<std::string> parts;
  for (const size_t i : order) {
    if (shares[i] > shares[order.front()] / 50)
      parts.push_back(text("{} {}", name_of(static_cast<Cause>(i)), format_bytes(shares[i])));
  }
  return join(parts, ", ");
}

// The last request is seldom the culprit. That is the largest part of the coming peak that a setting can shrink.
void blame(const Run& run, int32_t index, int64_t room, bool is_sure, Diagnosis& diagnosis) {
  const Shares now = shares_at(run, index);
  const Shares peak = shares_at(run, peak_after(run, index));
  const auto of = [](const Shares& shares, Cause cause) { return shares[static_cast<size_t>(cause)]; };
  Shares spare = peak;
  spare.front() = run.spare_weights(peak_after(run, index));
  const auto largest = static_cast<Cause>(std::ranges::max_element(spare) - spare.begin());
  const Cause own = run.cause_of(run.at(index).label.part);
  Cause culprit = largest;
  if (of(peak, weights) > room - room / 10 || (run.at(index).phase == Phase::load && own == weights)) {
    culprit = weights;
  } else if (own != weights && std::max(of(now, own), of(peak, own)) * 3 >= of(spare, largest) * 2) {
    culprit = own;
  }
  diagnosis.evidence.push_back(text("With that request the card holds: {}.", describe(now)));
  if (peak != now) diagnosis.evidence.push_back(text("On a card large enough it would go on to: {}.", describe(peak)));
  if (diagnosis.cause != unknown && !is_tensors(diagnosis.cause)) {
    diagnosis.allow({culprit});
    return;
  }
  // A stack that shows a large tensor of its kind is better evidence than a replay that is not sure.
  if (diagnosis.settled && !is_sure) culprit = diagnosis.cause;
  std::erase_if(diagnosis.alternatives, is_tensors);
  diagnosis.cause = culprit;
  diagnosis.settled = diagnosis.settled || is_sure;
  if (culprit != weights) diagnosis.allow({largest, own});
}

Dimensions dimensions_of(const Architecture& model) {
  Dimensions sizes{model.vocabulary, model.hidden, model.intermediate, model.heads, model.layers};
  if (model.vision && model.vision->tokens == 0) {
    sizes.vision_heads = model.vision->heads;
    sizes.patches_in_token = model.vision->merge * model.vision->merge;
  }
  return sizes;
}

// The job with the length that a reading of the size implies.
Job with_length(Job job, const Factoring& reading) {
  if (reading.of_image) {
    job.rows.tokens = std::max<int64_t>(job.rows.tokens - job.rows.image_tokens, 1) + reading.length;
    job.rows.image_tokens = reading.length;
  } else {
    job.rows.tokens = std::max(reading.length - job.new_tokens(), job.rows.image_tokens + 1);
  }
  return job;
}

struct Found {
  Run run;
  Match match;
};

// Only the log's own allocated bytes or its stack can tell a true length from one that merely divides the size.
std::optional<Found> find_at_other_length(const Job& job, const Gpu& gpu, const Wanted& wanted) {
  constexpr int64_t longest = 1 << 20;
  std::optional<Found> best;
  if ((!wanted.allocated && !wanted.cause) || wanted.size.most <= 20 * MiB) return best;
  const int64_t rows = job.rows_of(job.batch_size);
  for (const Factoring& reading : factor(wanted.size, dimensions_of(job.architecture), rows)) {
    if (reading.length == 0 || reading.length * rows > longest || wanted.cause.value_or(reading.cause) != reading.cause)
      continue;
    if (reading.of_image && job.rows.image_tokens == 0) continue;
    Run run(with_length(job, reading), gpu);
    const auto match = find_request(run, wanted);
    if (match && match->distance < (best ? best->match.distance : same_moment)) best = Found{std::move(run), *match};
  }
  return best;
}

void adopt_length(const Job& given, const Job& found, Request& request, Diagnosis& diagnosis) {
  if (const auto& tower = found.architecture.vision; tower && found.rows.image_tokens != given.rows.image_tokens) {
    const auto side =
        std::llround(std::sqrt(static_cast<double>(found.rows.image_tokens))) * tower->patch * tower->merge;
    request.image_size = text("{0}x{0}", side);
    diagnosis.evidence.push_back(
        text("The size reveals an image of about {} tokens, or {} pixels, and the replay uses that.",
             with_commas(found.rows.image_tokens), request.image_size));
    return;
  }
  request.longest_row = found.rows.tokens;
  diagnosis.evidence.push_back(
      text("The size reveals rows of about {} tokens, not {}, and the replay uses that.{}",
           with_commas(found.rows.tokens), with_commas(given.rows.tokens),
           found.rows.tokens > given.rows.tokens ? " So the job and the log disagree: is its cap applied?" : ""));
}

// The log shows one moment. Only a replay can tell whether the whole job would get through without fragmentation.
void try_expandable(Job job, const Gpu& gpu, Diagnosis& diagnosis) {
  const bool is_suspected =
      diagnosis.cause == fragmentation || std::ranges::count(diagnosis.alternatives, fragmentation) > 0;
  if (!is_suspected) return;
  job.cuda.allocator.expandable_segments = true;
  if (!run_on(job, gpu, nullptr).failure) {
    diagnosis.evidence.emplace_back("Replayed with expandable_segments, the job fits.");
    return;
  }
  diagnosis.evidence.emplace_back("Replayed with expandable_segments, the job still fails.");
  std::erase(diagnosis.alternatives, fragmentation);
  std::erase_if(diagnosis.advice, [](const std::string& line) { return holds_any(line, "ALLOC_CONF"); });
  if (diagnosis.cause != fragmentation) return;
  diagnosis.cause = unknown;
  diagnosis.settled = false;
}

// Without a request to look for, the job's own failure is all that there is.
void blame_own_failure(const Run& run, const Wanted& wanted, bool has_size, Diagnosis& diagnosis) {
  if (has_size) {
    diagnosis.evidence.emplace_back(
        "The job and the log disagree: the job makes no request of this size at that point. Check its batch, its "
        "length, its versions (--with) and any code of your own.");
  }
  if (!run.failed) {
    diagnosis.evidence.emplace_back("Replayed on this card, the job as given fits.");
    diagnosis.allow({other_process, leak});
    return;
  }
  const Phase phase = run.at(*run.failed).phase;
  diagnosis.evidence.push_back(text("Replayed on this card, the job fails in the phase `{}`, at {}.", name_of(phase),
                                    run.tensor(*run.failed).describe()));
  const bool agrees = !has_size && wanted.phase.value_or(phase) == phase;
  if (agrees) diagnosis.phase = phase;
  blame(run, *run.failed, wanted.room, agrees && !diagnosis.settled, diagnosis);
}

}  // namespace

Cause cause_of(Part part, bool is_sharded) {
  switch (part) {
    case Part::weights: return weights;
    case Part::weight_copies: return is_sharded ? gather : weights;
    case Part::gradients:
    case Part::optimizer: return optimizer;
    case Part::communication: return is_sharded ? gather : optimizer;  // DDP's buckets are gradients
    case Part::attention: return attention;
    case Part::logits: return logits;
    case Part::kv_cache:
    case Part::graphs: return kv_cache;
    case Part::predictions: return eval_accumulation;
    default: return activations;
  }
}

void replay_job(const Reading& reading, const CardState& card, Request& request, Diagnosis& diagnosis) {
  Gpu gpu = reading.gpu;
  if (card.capacity && std::abs(*card.capacity - gpu.capacity) > gpu.capacity / 20) {
    diagnosis.evidence.push_back(
        text("The job and the log disagree: the log's card has {}, and the {} has {}. The replay uses the log's.",
             format_bytes(*card.capacity), gpu.name, format_bytes(gpu.capacity)));
  }
  // Two printed decimals are less exact than the table's figure for the same card.
  if (card.capacity && std::abs(*card.capacity - gpu.capacity) > 6 * MiB) gpu.capacity = *card.capacity;
  if (card.held_by_others() > 64 * MiB) gpu.in_use = card.held_by_others();
  const Wanted wanted{
      .size = card.request ? requests_behind(*card.request) : RequestRange{},
      .allocated = card.allocated,
      .room = std::max<int64_t>(gpu.capacity - gpu.in_use - reading.job.cuda.context_bytes, 0),
      .phase = diagnosis.phase,
      .cause = diagnosis.settled && is_tensors(diagnosis.cause) ? std::optional(diagnosis.cause) : std::nullopt};

  const Run given(reading.job, gpu);
  std::optional<Match> match = find_request(given, wanted);
  const bool is_near = match && match->distance <= same_moment;
  const bool is_exact = match && (match->distance < same_moment / 3 || match->index == given.failed);
  std::optional<Found> other = is_exact ? std::nullopt : find_at_other_length(reading.job, gpu, wanted);
  if (other && is_near && other->match.distance > match->distance / 3) other.reset();
  if (other) {
    adopt_length(reading.job, other->run.job, request, diagnosis);
    match = other->match;
  }
  // A request that the card had no room for is the one, also where the rest of the card is not as simulated.
  if (!match || (!other && !is_near && wanted.size.least < wanted.room / 50)) {
    blame_own_failure(given, wanted, card.request.has_value(), diagnosis);
    return;
  }
  const Run& run = other ? other->run : given;
  diagnosis.tensor = run.tensor(match->index);
  diagnosis.phase = diagnosis.phase.value_or(run.at(match->index).phase);
  diagnosis.evidence.push_back(
      text("Replayed on this card, the job makes a request of that size: {}.", diagnosis.tensor->describe()));
  if (match->distance > same_moment) {
    diagnosis.evidence.push_back(
        text("The job and the log disagree on the rest: the job holds {} by then, and the log's card was full.",
             format_bytes(run.before[match->index])));
  }
  try_expandable(run.job, gpu, diagnosis);
  blame(run, match->index, wanted.room, match->distance <= same_moment, diagnosis);
}

SimulatedFailure simulate_failure(const Reading& reading) {
  const Run run(reading.job, reading.gpu);
  const auto& refusal = run.trace.refusal();
  int64_t peak = 0;
  for (int32_t i = 0; i < run.trace.count(); ++i) peak = std::max(peak, run.before[i] + run.at(i).bytes);
  if (!run.failed || !refusal) return {.peak = peak};
  Device none(0);
  const int64_t tried = Context(none, run.job.cuda, nullptr).allocator().segment_size(run.at(*run.failed).requested);
  const int64_t allocated = run.before[*run.failed];
  const int64_t free = refusal->free_bytes;
  const int64_t own = reading.gpu.capacity - reading.gpu.in_use - free;
  const int64_t unused = std::max<int64_t>(own - run.job.cuda.context_bytes - allocated, 0);
  return {
      text("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {}. GPU 0 has a total capacity of {} of "
           "which {} "
           "is free. Including non-PyTorch memory, this process has {} memory in use. Of the allocated memory {} is "
           "allocated by PyTorch, and {} is reserved by PyTorch but unallocated.",
           format_like_torch(tried), format_like_torch(reading.gpu.capacity), format_like_torch(free),
           format_like_torch(own), format_like_torch(allocated), format_like_torch(unused)),
      run.tensor(*run.failed), peak};
}

}  // namespace willfit
