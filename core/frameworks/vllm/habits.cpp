#include "frameworks/vllm/habits.h"

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "engines/cache_layers.h"
#include "frameworks/deployments.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using Accounting = Vllm::Accounting;
using Filter = Vllm::Filter;
using Runner = Vllm::Runner;

// The defaults are those of early 2024.
struct VllmRelease {
  enum class LargeCards : uint8_t { h100_and_h200, from_70_gib, but_a100 };

  bool has_v0 = true;
  Accounting v0_accounting = Accounting::reserved;
  int64_t v0_chunk_tokens = 512;
  int64_t v0_largest_graph = 256;
  bool v0_chunks_long_prompts = false;

  bool prefers_v1 = false;
  bool v1_takes_adapters = false;  // LoRA and bitsandbytes
  bool v1_takes_fp8_on_hopper = false;
  bool v1_takes_any_card = false;
  bool v1_takes_hybrids = false;
  Vllm::Habits v1{
      .accounting = Accounting::whole_card,
      .runner = Runner::v1,
      .graphs = {.piecewise = true, .whole = false, .fixed_gib = {0, 0.05, 0.15}, .mib_for_layer = {0.15, 0.22, 0.9}}};
  LargeCards large_cards = LargeCards::h100_and_h200;
  int64_t small_card_sequences = 1024;
  bool serves_more_on_huge_cards = false;

  bool has_v2 = false;
  bool prefers_v2 = false;
  bool prefers_v2_if_dense = false;
  bool v2_estimates_graphs = false;
  bool v2_profiles_filter = false;

  double utilization = 0.9;
  int64_t swap_bytes = 4 * GiB;
  bool can_estimate_graphs = false;
  bool flashinfer_sampler = false;
  bool extensible_cache = false;
  bool falls_back_from_bfloat16 = false;  // and makes it of float32 where the card has it
  bool looks_after_nccl = false;
  bool sleep_needs_plain_segments = true;

  bool caches_hybrid_prefixes = false;  // by default
  Vllm::States states_with_prefixes = Vllm::States::two;
  std::optional<DType> state_dtype;
  bool skips_unused_towers = false;
  int64_t video_tokens = 0;  // where the processor gives a video a budget of its own
};

using Rule = VersionRule<VllmRelease>;

constexpr std::string_view mamba_types = "granitemoehybrid nemotron_h";

// From each release's source. The sizes of graphs are from logs, which docs/vllm.md lists.
constexpr std::array rules{
    Rule{"vllm", {0, 5, 4}, [](VllmRelease& r) { r.v0_chunks_long_prompts = true; }},
    Rule{"vllm", {0, 6, 0}, [](VllmRelease& r) { r.v0_largest_graph = 8192; }},
    Rule{"vllm", {0, 6, 4}, [](VllmRelease& r) { r.v0_accounting = Accounting::whole_card; }},
    Rule{"vllm",
         {0, 6, 5},
         [](VllmRelease& r) {
           r.v0_accounting = Accounting::own_peak;
           r.v0_chunk_tokens = 2048;
         }},
    Rule{"vllm", {0, 8, 0}, [](VllmRelease& r) { r.prefers_v1 = true; }},
    Rule{"vllm", {0, 8, 2}, [](VllmRelease& r) { r.v1_takes_fp8_on_hopper = true; }},
    Rule{"vllm", {0, 8, 3}, [](VllmRelease& r) { r.v1_takes_adapters = true; }},
    Rule{"vllm", {0, 8, 4}, [](VllmRelease& r) { r.small_card_sequences = 256; }},
    Rule{"vllm", {0, 8, 5}, [](VllmRelease& r) { r.large_cards = VllmRelease::LargeCards::from_70_gib; }},
    Rule{"vllm", {0, 9, 0}, [](VllmRelease& r) { r.large_cards = VllmRelease::LargeCards::but_a100; }},
    Rule{"vllm", {0, 9, 0}, [](VllmRelease& r) { r.falls_back_from_bfloat16 = true; }},
    Rule{"vllm",
         {0, 9, 1},
         [](VllmRelease& r) {
           r.v1.accounting = Accounting::own_peak;
           r.v1.wants_share_free = true;
         }},
    Rule{"vllm", {0, 9, 1}, [](VllmRelease& r) { r.v1.groups_window_layers = true; }},
    Rule{"vllm", {0, 10, 0}, [](VllmRelease& r) { r.v1.counts_ranks_in_kernel = r.v1.graphs.follow_sequences = true; }},
    Rule{"vllm", {0, 10, 0}, [](VllmRelease& r) { r.v1.unpacks_scales = true; }},
    Rule{"vllm", {0, 10, 2}, [](VllmRelease& r) { r.v1_takes_any_card = true; }},
    Rule{"vllm",
         {0, 11, 0},
         [](VllmRelease& r) {
           r.has_v0 = false;
           r.looks_after_nccl = true;
         }},
    Rule{"vllm", {0, 11, 0}, [](VllmRelease& r) { r.v1.graphs.whole = true; }},
    Rule{"vllm", {0, 11, 0}, [](VllmRelease& r) { r.v1.graphs.fixed_gib = {0, 0.1, 0.35}; }},
    Rule{"vllm", {0, 11, 0}, [](VllmRelease& r) { r.v1.graphs.mib_for_layer = {0.1, 0.2, 0.35}; }},
    Rule{"vllm", {0, 11, 1}, [](VllmRelease& r) { r.v1.graphs.thin_out = r.v1.graphs.twice_with_lora = true; }},
    Rule{"vllm", {0, 11, 1}, [](VllmRelease& r) { r.v1.tunes_on_copies = true; }},
    Rule{"vllm", {0, 12, 0}, [](VllmRelease& r) { r.has_v2 = true; }},
    Rule{"vllm", {0, 13, 0}, [](VllmRelease& r) { r.v1.keeps_expert_workspace = true; }},
    Rule{"vllm", {0, 17, 0}, [](VllmRelease& r) { r.v1.filter = Filter::in_place; }},
    Rule{"vllm",
         {0, 18, 0},
         [](VllmRelease& r) {
           r.swap_bytes = 0;
           r.can_estimate_graphs = true;
         }},
    Rule{"vllm", {0, 18, 0}, [](VllmRelease& r) { r.v1.graphs.fixed_gib = {0, 0.05, 0.15}; }},
    Rule{"vllm", {0, 18, 0}, [](VllmRelease& r) { r.v1.graphs.mib_for_layer = {0.11, 0.16, 0.22}; }},
    Rule{"vllm",
         {0, 20, 0},
         [](VllmRelease& r) {
           r.utilization = 0.92;
           r.v1.graphs.within_share = true;
         }},
    Rule{"vllm", {0, 21, 0}, [](VllmRelease& r) { r.flashinfer_sampler = r.v1.prints_request_tokens = true; }},
    Rule{"vllm", {0, 21, 0}, [](VllmRelease& r) { r.sleep_needs_plain_segments = false; }},
    Rule{"vllm", {0, 22, 0}, [](VllmRelease& r) { r.prefers_v2 = true; }, "qwen3"},
    Rule{"vllm", {0, 23, 0}, [](VllmRelease& r) { r.prefers_v2 = true; }, "llama mistral"},
    Rule{"vllm", {0, 25, 0}, [](VllmRelease& r) { r.prefers_v2_if_dense = true; }},
    Rule{"vllm", {0, 27, 0}, [](VllmRelease& r) { r.v1.accounting = Accounting::own_total; }},
    Rule{"vllm", {0, 28, 0}, [](VllmRelease& r) { r.serves_more_on_huge_cards = true; }},
    Rule{"vllm", {0, 29, 0}, [](VllmRelease& r) { r.prefers_v2 = r.v2_estimates_graphs = true; }},
    Rule{"vllm", {0, 33, 0}, [](VllmRelease& r) { r.v2_profiles_filter = true; }},
    Rule{"vllm", {0, 34, 0}, [](VllmRelease& r) { r.extensible_cache = true; }},

    // Caches. The releases from 0.12 to 0.34 were read at intervals, and a row names the first that showed a change.
    Rule{"vllm", {0, 10, 0}, [](VllmRelease& r) { r.v1.groups_window_layers = false; }, "llama4 llama4_text"},
    Rule{"vllm", {0, 10, 2}, [](VllmRelease& r) { r.v1_takes_hybrids = true; }},
    Rule{"vllm", {0, 11, 0}, [](VllmRelease& r) { r.v1.most_latent_tokens = 65536; }},
    Rule{"vllm", {0, 11, 0}, [](VllmRelease& r) { r.v1.graphs.largest = 1024; }, "gpt_oss"},
    Rule{"vllm", {0, 14, 0}, [](VllmRelease& r) { r.v1.groups_window_layers = true; }},
    Rule{"vllm", {0, 14, 0}, [](VllmRelease& r) { r.v1.close_groups = 1.25; }},
    Rule{"vllm",
         {0, 14, 0},
         [](VllmRelease& r) { r.states_with_prefixes = Vllm::States::one_for_each_block; },
         mamba_types},
    Rule{"vllm", {0, 17, 0}, [](VllmRelease& r) { r.state_dtype = DType::float32; }, "qwen3_5 qwen3_5_moe"},
    Rule{"vllm", {0, 19, 0}, [](VllmRelease& r) { r.v1.close_groups = 1.5; }},
    Rule{"vllm", {0, 21, 0}, [](VllmRelease& r) { r.v1.wants_block_for_each_state = true; }},
    Rule{"vllm", {0, 21, 0}, [](VllmRelease& r) { r.state_dtype = DType::float32; }, "nemotron_h"},
    Rule{"vllm", {0, 28, 0}, [](VllmRelease& r) { r.caches_hybrid_prefixes = r.v1.counts_steps_under_way = true; }},
    Rule{"vllm", {0, 32, 0}, [](VllmRelease& r) { r.states_with_prefixes = Vllm::States::two; }},

    // Images.
    Rule{"vllm", {0, 10, 2}, [](VllmRelease& r) { r.skips_unused_towers = true; }, "qwen2_vl qwen2_5_vl"},
    Rule{"vllm",
         {0, 11, 0},
         [](VllmRelease& r) { r.video_tokens = 12288; },
         "qwen3_vl qwen3_vl_moe qwen3_5 qwen3_5_moe"},
    Rule{"vllm", {0, 17, 0}, [](VllmRelease& r) { r.skips_unused_towers = true; }},
};

// In GiB, from the logs in docs/vllm.md.
constexpr Spread left_by_graph_estimate{0.1, 0.12, 0.33};
constexpr Spread other_libraries{0, 0, 0.1};
constexpr Spread hopper_graph_workspace{0.2, 0.35, 0.5};
constexpr Spread blackwell_graph_workspace{0, 0.2, 0.45};

constexpr int64_t long_context = 32768;

VllmRelease release_of(const Stack& stack, std::string_view model_type) {
  VllmRelease release;
  apply_rules<VllmRelease>(rules, stack, model_type, release);
  return release;
}

// engine/arg_utils.py: _is_v1_supported_oracle.
bool runs_v1(const VllmRelease& release, const Gpu& gpu, const Architecture& model, const VllmAsked& asked) {
  if (model.type == "mllama") return false;
  if (!release.has_v0 || asked.v1_engine) return !release.has_v0 || asked.v1_engine.value_or(false);
  if (!release.v1_takes_hybrids && has_mixer(model, Mixer::Kind::recurrent)) return false;
  const bool takes_fp8 = release.v1_takes_fp8_on_hopper && gpu.compute_capability / 10 == 9;
  return release.prefers_v1 && (release.v1_takes_any_card || gpu.compute_capability >= 80) &&
         (release.v1_takes_adapters || (asked.lora_rank == 0 && !asked.bitsandbytes_4bit)) &&
         (takes_fp8 || !asked.fp8_cache);
}

void set_up_v0(Vllm& engine, const VllmRelease& release, const Architecture& model, const VllmAsked& asked) {
  engine.habits.accounting = release.v0_accounting;
  engine.habits.unpacks_scales = release.v1.unpacks_scales;
  engine.habits.graphs = {.largest = release.v0_largest_graph,
                          .fixed_gib = {0.05, 0.12, 0.2},
                          .mib_for_layer = {0.05, 0.12, 0.8},
                          .with_peers = {1, 1, 2}};
  engine.chunks_prompts =
      asked.chunks_prompts.value_or(release.v0_chunks_long_prompts && engine.max_model_len > long_context &&
                                    model.window == 0 && !model.vision && asked.lora_rank == 0);
  if (engine.chunks_prompts) engine.max_batched_tokens = release.v0_chunk_tokens;
  engine.swap_bytes = release.swap_bytes;
}

// engine/arg_utils.py: get_batch_defaults.
void set_batch_sizes(Vllm& engine, const VllmRelease& release, const Gpu& gpu, bool as_server) {
  const auto is = [&](std::string_view chip) { return lower(gpu.name).find(chip) != std::string::npos; };
  bool is_large = gpu.capacity >= 70 * GiB;
  if (release.large_cards == VllmRelease::LargeCards::h100_and_h200) is_large = is("h100") || is("h200");
  if (release.large_cards == VllmRelease::LargeCards::but_a100 && is("a100")) is_large = false;
  const int64_t serving = is_large ? 8192 : 2048;
  const int64_t offline = is_large ? 16384 : 8192;
  const bool is_huge = release.serves_more_on_huge_cards && gpu.capacity >= 160 * GiB;
  engine.max_batched_tokens = as_server && !is_huge ? serving : offline;
  engine.max_sequences = is_large ? 1024 : release.small_card_sequences;
}

void set_up_v1(Vllm& engine, const VllmRelease& release, const Gpu& gpu, const Architecture& model,
               const VllmAsked& asked) {
  Vllm::Habits& habits = engine.habits = release.v1;
  engine.compiles = !asked.eager;
  engine.chunks_prompts = asked.chunks_prompts.value_or(true);
  set_batch_sizes(engine, release, gpu, asked.as_server);
  if (asked.caches_prefixes.value_or(release.caches_hybrid_prefixes)) habits.states = release.states_with_prefixes;
  if (asked.flashinfer_sampler.value_or(release.flashinfer_sampler)) habits.filter = Filter::flashinfer;
  if (release.can_estimate_graphs) {
    habits.graphs.within_share = asked.estimates_graphs.value_or(habits.graphs.within_share);
    if (gpu.compute_capability / 10 == 9) habits.graphs.fixed_gib = hopper_graph_workspace;
    if (gpu.compute_capability >= 100) habits.graphs.fixed_gib = blackwell_graph_workspace;
  }
  const bool prefers_v2 = release.prefers_v2 || (release.prefers_v2_if_dense && model.experts.count == 0);
  if (release.extensible_cache || (release.has_v2 && asked.v2_runner.value_or(prefers_v2))) {
    habits.runner = Runner::v2;
    habits.profiles_filter = release.v2_profiles_filter;
    habits.graphs.within_share = habits.graphs.within_share && release.v2_estimates_graphs;
  }
  if (release.extensible_cache && !asked.pool_bytes && asked.extensible_cache.value_or(true)) {
    habits.accounting = Accounting::after_capture;
    habits.graphs.within_share = true;
    habits.wants_share_free = habits.tunes_on_copies = false;
    engine.utilization = 1;
  }
}

// config/model.py: _resolve_auto_dtype.
DType auto_dtype(const VllmRelease& release, const Gpu& gpu, const Architecture& model) {
  const bool overflows_float16 = model.type.starts_with("gemma");
  if (!release.falls_back_from_bfloat16) {
    if (model.checkpoint_dtype != DType::float32) return model.checkpoint_dtype;
    return overflows_float16 ? DType::bfloat16 : DType::float16;
  }
  if (gpu.compute_capability < 80) return overflows_float16 ? DType::float32 : DType::float16;
  return model.checkpoint_dtype == DType::float16 ? DType::float16 : DType::bfloat16;
}

// qwen2_vl.py: a video has up to 14 frames of the largest image, as far as the context holds them. V0 profiles a
// whole prompt's items at once.
void set_up_media(Vllm& engine, const VllmRelease& release, const Architecture::Vision& vision,
                  const VllmAsked& asked) {
  constexpr int64_t most_frames = 14;
  constexpr int64_t usual_images = 999;
  const int64_t image = largest_image_tokens(vision, asked.max_pixels);
  const int64_t frames = std::max<int64_t>(std::min(engine.max_model_len / image, most_frames / vision.frames), 1);
  int64_t video = release.video_tokens > 0 ? release.video_tokens : image * frames;
  if (!asked.videos || vision.frames == 1) video = 0;
  if (engine.habits.runner == Runner::v0) {
    engine.media_tokens = checked_product(image, asked.images.value_or(1)) + video;
  } else {
    engine.media_tokens = std::max(asked.images == 0 ? 0 : image, video);
    engine.media_items = std::max<int64_t>(asked.images.value_or(usual_images), 1);
  }
  engine.profiles_media = asked.profiles_media;
  engine.loads_towers = engine.media_tokens > 0 || !release.skips_unused_towers;
}

// Before it looks at the card after NCCL, all of NCCL counts here. Later, only what its first collective adds.
Spread collectives(const VllmRelease& release, const Gpu& gpu) {
  const bool has_nvlink = gpu.nccl.usual >= nvlink_nccl.usual;
  if (release.looks_after_nccl && has_nvlink && gpu.compute_capability >= 90) return hopper_collectives_gib;
  return {gpu.nccl.low, gpu.nccl.usual, gpu.nccl.high};
}

}  // namespace

Vllm vllm_defaults(const Stack& stack, const Gpu& gpu, const Architecture& model, const VllmAsked& asked) {
  const VllmRelease release = release_of(stack, model.type);
  Vllm engine;
  engine.dtype = auto_dtype(release, gpu, model);
  engine.bitsandbytes_4bit = asked.bitsandbytes_4bit;
  engine.fp8_cache = asked.fp8_cache;
  engine.state_dtype = release.state_dtype;
  engine.lora_rank = asked.lora_rank;
  engine.utilization = release.utilization;
  engine.pool_bytes = asked.pool_bytes;
  engine.max_model_len = asked.max_model_len.value_or(model.positions);
  engine.graphs = !asked.eager;
  engine.card_capacity = gpu.capacity;
  engine.card_in_use = gpu.in_use;
  if (runs_v1(release, gpu, model, asked)) {
    set_up_v1(engine, release, gpu, model, asked);
  } else {
    set_up_v0(engine, release, model, asked);
  }
  if (model.vision) set_up_media(engine, release, *model.vision, asked);
  const bool estimates = release.can_estimate_graphs && engine.graphs && engine.habits.runner == Runner::v1;
  engine.habits.late_context_gib = late_context_gib;
  engine.habits.libraries_gib = estimates ? left_by_graph_estimate : other_libraries;
  engine.habits.collectives_gib = collectives(release, gpu);
  return engine;
}

bool vllm_sleep_needs_plain_segments(const Stack& stack) { return release_of(stack, "").sleep_needs_plain_segments; }

bool vllm_looks_after_nccl(const Stack& stack) { return release_of(stack, "").looks_after_nccl; }

}  // namespace willfit
