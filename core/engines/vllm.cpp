#include "engines/vllm.h"

#include <algorithm>
#include <cmath>

#include "engines/vllm_graphs.h"

namespace willfit {
namespace {

using Accounting = Vllm::Accounting;

// Reserved and unusable when gpt-oss ran out of memory in its warm-up. docs/vllm.md has the logs.
constexpr Spread mxfp4_holes_gib{0, 0, 1.8};

struct ProfilePeaks {
  int64_t requested = 0;
  int64_t reserved = 0;
};

// On a card of its own, so that the pool does not depend on the Device that the engine is being tried on.
ProfilePeaks measure_profile(const Vllm& options, const Architecture& model, const LayerShapes& shapes,
                             const CudaSetup& setup) {
  Device device(1024 * GiB);  // any will do: a pass carries on past the capacity
  Context context(device, setup, nullptr);
  Runtime runtime(context);
  VllmRunner(options, model, shapes, runtime).profile();
  return {context.peaks().requested, context.peaks().reserved};
}

int64_t bytes_at(const Spread& gib, Luck luck) { return from_gib(gib.at(luck)); }

int64_t late_context(const Vllm& options, const CudaSetup& setup) {
  return std::min(bytes_at(options.habits.late_context_gib, options.luck), setup.context_bytes);
}

}  // namespace

VllmEngine::VllmEngine(const Vllm& options, const Architecture& model, Process& process)
    : options_(options),
      model_(model),
      process_(process),
      card_(process.runtime.context()),
      cache_(options, model),
      rank_(weights_on_rank(options, model, {.unpacks_scales = options.habits.unpacks_scales})),
      runner_(options, model, rank_.shapes, process.runtime),
      weights_(options, process, "vLLM") {}

Tensor VllmEngine::hold_directly(int64_t bytes, const char* name, Part part) {
  return process_.runtime.empty_in(card_.direct(), {{bytes}, DType::uint8}, {.op = name, .part = part});
}

bool VllmEngine::found_share_free() const {
  return !options_.habits.wants_share_free || accounts_.free_at_start >= accounts_.share;
}

// gpu_worker.py: init_device, load_model, determine_available_memory, compile_or_warm_up_model.
void VllmEngine::start(std::optional<int64_t> shared_weight_bytes) {
  const Vllm::Habits& habits = options_.habits;
  const int64_t shared = shared_weight_bytes.value_or(0);
  const int64_t late = late_context(options_, card_.setup());
  process_.enter(Phase::load);
  card_.empty_cache();
  const int64_t held_before = card_.requested() - shared;
  accounts_.share = static_cast<int64_t>(options_.utilization * static_cast<double>(options_.card_capacity));
  accounts_.free_at_start =
      options_.card_capacity - options_.card_in_use - (card_.setup().context_bytes - late) - held_before;
  if (habits.wants_share_free) card_.expect_free(accounts_.share - shared - late);

  for (const EngineWeight& weight : rank_.list) {
    if (!shared_weight_bytes || !weight.is_the_models) weights_.load(weight);
  }
  accounts_.weights = card_.requested() - held_before;
  runner_.make_buffers();
  const int64_t buffers = card_.requested() - held_before - accounts_.weights;

  process_.enter(Phase::profile);
  card_.empty_cache();
  const int64_t libraries = bytes_at(habits.libraries_gib, options_.luck);
  const int64_t collectives = options_.expert_ranks() > 1 ? bytes_at(habits.collectives_gib, options_.luck) : 0;
  others_.push_back(hold_directly(libraries, "vLLM's libraries", Part::workspace));
  others_.push_back(hold_directly(collectives, "vLLM's collectives", Part::communication));
  others_.push_back(process_.runtime.empty({{cache_.separate_state_bytes()}, DType::uint8},
                                           {.op = "vLLM's recurrent states", .part = Part::kv_cache}));
  runner_.profile();
  card_.empty_cache();

  const ProfilePeaks peaks = measure_profile(options_, model_, rank_.shapes, card_.setup());
  const bool sees_cache = habits.accounting == Accounting::reserved || habits.accounting == Accounting::after_capture;
  accounts_.profile_peak = sees_cache ? peaks.reserved : peaks.requested;
  accounts_.outside_torch = late + libraries + collectives;
  accounts_.graphs = graph_bytes(options_, model_, options_.luck);
  accounts_.spent = spent_of_share(held_before, buffers);
  accounts_.left = options_.pool_bytes.value_or(std::min(accounts_.share, most_usable()) - accounts_.spent);
  blocks_ = std::max<int64_t>(accounts_.left, 0) / cache_.block_bytes();

  process_.enter(Phase::capture);
  make_pool();
  capture();
}

int64_t VllmEngine::spent_of_share(int64_t held_before, int64_t buffers) const {
  const Accounting accounting = options_.habits.accounting;
  int64_t spent = accounts_.weights + accounts_.profile_peak + accounts_.outside_torch + cache_.separate_state_bytes();
  if (options_.habits.graphs.within_share) {
    // An estimate made before they are captured may fall short.
    const bool is_exact = options_.leanest_pool || accounting == Accounting::after_capture;
    spent += is_exact ? accounts_.graphs : std::min(accounts_.graphs, graph_bytes(options_, model_, Luck::usual));
  }
  if (accounting == Accounting::reserved || accounting == Accounting::own_peak) return spent;
  if (accounting != Accounting::whole_card) return spent + buffers;
  const int64_t early_context = card_.setup().context_bytes - late_context(options_, card_.setup());
  return spent + buffers + held_before + options_.card_in_use + early_context;
}

// extensible_kv_cache.py: measure_kv_cache_bytes.
int64_t VllmEngine::most_usable() const {
  if (options_.habits.accounting != Accounting::after_capture) return options_.card_capacity;
  return accounts_.free_at_start - std::max(GiB, accounts_.profile_peak * 3 / 4);
}

int64_t VllmEngine::least_capacity() const {
  const int64_t wanted = checked_sum(accounts_.spent, least_pool_bytes());
  const double by_share = std::ceil(static_cast<double>(wanted) / options_.utilization);
  return std::max(static_cast<int64_t>(std::min(by_share, static_cast<double>(largest_size))),
                  wanted + options_.card_capacity - most_usable());
}

void VllmEngine::make_pool() {
  Runtime& runtime = process_.runtime;
  const Label label{.op = "vLLM's KV cache", .part = Part::kv_cache};
  // A pool that is sized last is mapped page by page.
  Memory& memory = options_.habits.accounting == Accounting::after_capture ? card_.direct() : weights_.lasting_memory();
  const int64_t swapped = options_.swap_bytes / cache_.block_bytes();
  for (const int64_t page : cache_.page_bytes()) {
    pool_.push_back(runtime.empty_in(memory, {{blocks_, page}, DType::uint8}, label));
    others_.push_back(runtime.empty_in(process_.host.pinned(), {{swapped, page}, DType::uint8}, label));
  }
}

void VllmEngine::capture() {
  card_.empty_cache();
  others_.push_back(hold_directly(accounts_.graphs, "CUDA graphs", Part::graphs));
  const int64_t holes = rank_.shapes.has_mxfp4_experts ? bytes_at(mxfp4_holes_gib, options_.luck) : 0;
  others_.push_back(hold_directly(holes, "vLLM's unusable pieces", Part::workspace));
  if (options_.habits.runner != Vllm::Runner::v0) {
    runner_.step(options_.step_sequences(), options_.step_sequences(), {});
  }
}

// device_allocator/cumem.py.
void VllmEngine::sleep(Sleep level) {
  if (!options_.sleep_mode) return;
  for (const Tensor& tensor : pool_) tensor.release_memory();
  if (level == Sleep::weights_to_host) weights_.move_to_host();
  if (level == Sleep::everything) weights_.release();
  card_.empty_cache();
}

void VllmEngine::wake_weights() {
  process_.enter(Phase::wake);
  weights_.bring_back();
}

void VllmEngine::wake() {
  wake_weights();
  for (const Tensor& tensor : pool_) tensor.restore_memory();
}

void VllmEngine::step(int64_t tokens, int64_t sequences, const Sampling& sampling) {
  runner_.step(std::min(tokens, options_.step_tokens()), std::min(sequences, options_.step_sequences()), sampling);
}

}  // namespace willfit
