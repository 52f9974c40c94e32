#include "frameworks/sglang/habits.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "engines/cache_layers.h"
#include "frameworks/deployments.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

// The defaults for cards below a size.
struct CardTier {
  double below_gib = 0;
  int64_t chunk_tokens = 0;
  int64_t batch = 0;
  int64_t batch_from_four_ranks = 0;
};
using CardTiers = std::array<CardTier, 5>;

constexpr double any_size = std::numeric_limits<double>::infinity();
constexpr CardTiers first_tiers{{{25000.0 / 1024, 2048, 8, 80}, {any_size, 8192, 160, 160}}};
constexpr CardTiers tiers_by_reserve{
    {{35, 2048, 8, 80}, {90, 8192, 160, 160}, {160, 8192, 256, 256}, {any_size, 16384, 512, 512}}};
constexpr CardTiers tiers_by_steps{
    {{20, 2048, 8, 8}, {35, 2048, 16, 80}, {60, 4096, 32, 160}, {160, 8192, 256, 512}, {any_size, 16384, 512, 512}}};

// The defaults are those of 0.4.3.
struct SglangRelease {
  // How the default fraction is found.
  enum class Fraction : uint8_t {
    by_ranks,
    by_ranks_and_size,
    by_card,   // a reserve for each size of card
    by_steps,  // a reserve for the steps' tokens and the graphs
  };

  Fraction fraction = Fraction::by_ranks;
  CardTiers tiers = first_tiers;
  double vision_factor = 0.95;  // on any fraction, also one that the job sets
  bool weighs_tower = false;    // in place of that, on the default alone
  double draft_gib = 0;
  double draft_model_gib = 0;
  int64_t requests_with_draft = 32;
  bool has_flash_attention_3 = false;
  bool prefill_graphs = false;
  bool prefill_graphs_always = false;  // also with images, adapters, drafts and pipelines
  int64_t latent_prefill_graph = 2048;
  bool reserves_only_for_graphs_on = false;
  bool batch_within_requests = false;
  bool batch_follows_requests = false;
  double window_ratio = 0.8;
  std::string_view graph_key = "cuda_graph_max_bs";
  Sglang::Habits engine{.late_context_gib = late_context_gib};
};

using Release = SglangRelease;
using SglangRule = VersionRule<Release>;

// From the source of the releases that docs/sglang.md lists. A row names the first of them that shows a change.
constexpr std::array sglang_rules{
    SglangRule{"sglang", {0, 4, 6}, [](Release& r) { r.fraction = Release::Fraction::by_ranks_and_size; }},
    SglangRule{"sglang", {0, 4, 6}, [](Release& r) { r.vision_factor = 0.9; }},
    SglangRule{"sglang", {0, 4, 6}, [](Release& r) { r.requests_with_draft = 48; }},
    SglangRule{"sglang", {0, 4, 6}, [](Release& r) { r.has_flash_attention_3 = true; }},
    SglangRule{"sglang", {0, 4, 8}, [](Release& r) { r.fraction = Release::Fraction::by_card; }},
    SglangRule{"sglang", {0, 4, 8}, [](Release& r) { r.tiers = tiers_by_reserve; }},
    SglangRule{"sglang", {0, 4, 8}, [](Release& r) { r.draft_gib = r.draft_model_gib = 2; }},
    SglangRule{"sglang", {0, 4, 10}, [](Release& r) { r.weighs_tower = true; }},
    SglangRule{"sglang", {0, 5, 2}, [](Release& r) { r.draft_model_gib = 6; }},
    SglangRule{"sglang", {0, 5, 2}, [](Release& r) { r.engine.graphs_share_logits = true; }},
    SglangRule{"sglang", {0, 5, 3}, [](Release& r) { r.fraction = Release::Fraction::by_steps; }},
    SglangRule{"sglang", {0, 5, 3}, [](Release& r) { r.tiers = tiers_by_steps; }},
    SglangRule{"sglang", {0, 5, 5}, [](Release& r) { r.tiers[1].batch = 24; }},
    SglangRule{"sglang", {0, 5, 5}, [](Release& r) { r.engine.states_for_request = 3; }},
    SglangRule{
        "sglang", {0, 5, 9}, [](Release& r) { r.engine.separates_windows = true; }, "gpt_oss llama4 llama4_text"},
    SglangRule{"sglang", {0, 5, 10}, [](Release& r) { r.prefill_graphs = true; }},
    SglangRule{"sglang", {0, 5, 10}, [](Release& r) { r.draft_gib = 4; }},
    SglangRule{
        "sglang", {0, 5, 12}, [](Release& r) { r.engine.separates_windows = true; }, "gemma4 gemma4_text deepseek_v4"},
    SglangRule{"sglang", {0, 5, 12}, [](Release& r) { r.window_ratio = 0.1; }, "deepseek_v4"},
    SglangRule{"sglang", {0, 5, 14}, [](Release& r) { r.engine.counts_draft = true; }},
    SglangRule{"sglang", {0, 5, 14}, [](Release& r) { r.draft_gib = r.draft_model_gib = 0; }},
    SglangRule{"sglang", {0, 5, 14}, [](Release& r) { r.graph_key = "cuda_graph_max_bs_decode"; }},
    SglangRule{
        "sglang", {0, 5, 17}, [](Release& r) { r.prefill_graphs_always = r.reserves_only_for_graphs_on = true; }},
    SglangRule{"sglang", {0, 5, 20}, [](Release& r) { r.tiers[1] = {35, 4096, 48, 160}; }},
    SglangRule{"sglang", {0, 5, 22}, [](Release& r) { r.batch_within_requests = true; }},
    SglangRule{"sglang", {0, 5, 22}, [](Release& r) { r.engine.logprob_chunk = 2048; }},
    SglangRule{"sglang", {0, 5, 22}, [](Release& r) { r.engine.states_for_request = 5; }},
    SglangRule{"sglang", {0, 5, 22}, [](Release& r) { r.engine.guesses_share_states = true; }},
    SglangRule{"sglang", {0, 5, 22}, [](Release& r) { r.engine.image_cache_bytes = 100 * MiB; }},
    SglangRule{"sglang", {0, 5, 23}, [](Release& r) { r.latent_prefill_graph = 8192; }},
    SglangRule{"sglang", {1, 0}, [](Release& r) { r.tiers[1].batch = r.tiers[2].batch = 128; }},
    SglangRule{"sglang", {1, 0}, [](Release& r) { r.batch_follows_requests = true; }},
    SglangRule{"sglang", {1, 0}, [](Release& r) { r.engine.separates_windows = true; }, "gemma3 gemma3_text olmo3"},
};

Release sglang_release(const Stack& stack, std::string_view model_type) {
  Release release;
  apply_rules<Release>(sglang_rules, stack, model_type, release);
  return release;
}

double in_gib(int64_t bytes) { return static_cast<double>(bytes) / GiB; }

double fraction_by_ranks(const Release& release, int64_t ranks, double card_gib) {
  if (release.fraction == Release::Fraction::by_ranks_and_size && card_gib > 80) {
    return card_gib > 96 ? std::min(0.88 + (48 * 0.12 / card_gib), (card_gib - 18) / card_gib) : 0.88;
  }
  constexpr auto steps =
      std::to_array<std::pair<int64_t, double>>({{16, 0.79}, {8, 0.81}, {4, 0.85}, {2, 0.87}, {0, 0.88}});
  return std::ranges::find_if(steps, [&](const auto& step) { return ranks >= step.first; })->second;
}

double reserve_by_card(const Sglang& engine, double ranks, double card_gib) {
  const double for_replicas = engine.expert_replicas > 1 ? 4 : 0;
  if (card_gib < 35) return 2.8 + (ranks / 10) + for_replicas;
  if (card_gib >= 160) return 32 + for_replicas;
  return (card_gib < 90 ? 9.5 : 12) + (ranks / 2) + for_replicas;
}

double reserve_by_steps(const Release& release, const Sglang& engine, const Architecture& model, int64_t counted_tokens,
                        double card_gib) {
  const auto batch = static_cast<double>(engine.usual_batch);
  double mib = 512 + (1.5 * static_cast<double>(std::max<int64_t>(counted_tokens, 2048))) +
               (128 * static_cast<double>(engine.expert_ranks() * engine.pipeline_parallel));
  if (engine.decode_graphs || !release.reserves_only_for_graphs_on) mib += 2 * batch;
  if (engine.expert_replicas > 1) mib += batch * static_cast<double>(engine.expert_replicas) * (batch > 300 ? 4.5 : 3);
  if (engine.prefill_graph_tokens > 0) {
    mib += has_mixer(model, Mixer::Kind::latent)
               ? 1536
               : 8 * static_cast<double>(count_prefill_graphs(engine.prefill_graph_tokens));
  }
  return std::max(mib / 1024, card_gib > 60 ? 10.0 : 0.0);
}

// adjust_mem_fraction_for_vlm. Where a config calls the layers `depth`, as Qwen's do, it takes 24.
double tower_factor(const Architecture& model, const Architecture::Vision& vision) {
  constexpr double usual_layers = 24;
  const double layers = model.type.starts_with("qwen") ? usual_layers : static_cast<double>(vision.layers);
  const double size = layers / usual_layers * std::pow(static_cast<double>(vision.hidden) / 1024, 2);
  return 0.95 * std::clamp(1 - (0.1 * (size - 1)), 0.8, 1.05);
}

// server_args.py: _handle_gpu_memory_settings.
double default_fraction(const Release& release, const Sglang& engine, const Architecture& model,
                        int64_t counted_tokens) {
  const double card_gib = in_gib(engine.card_capacity);
  const int64_t ranks = engine.expert_ranks() * engine.pipeline_parallel;
  if (release.fraction < Release::Fraction::by_card) return fraction_by_ranks(release, ranks, card_gib);
  double reserve = release.fraction == Release::Fraction::by_card
                       ? reserve_by_card(engine, static_cast<double>(ranks), card_gib)
                       : reserve_by_steps(release, engine, model, counted_tokens, card_gib);
  if (engine.draft.kind > Draft::Kind::lookup) {
    reserve += engine.draft.kind == Draft::Kind::model ? release.draft_model_gib : release.draft_gib;
  }
  const double fraction = std::max(std::round(1000 * (1 - (reserve / card_gib))) / 1000, 0.001);
  return model.vision && engine.takes_images && release.weighs_tower ? fraction * tower_factor(model, *model.vision)
                                                                     : fraction;
}

void set_up_graphs(Sglang& engine, const Release& release, const CardTier& tier, const Architecture& model,
                   const SglangAsked& asked) {
  int64_t batch = engine.expert_ranks() < 4 ? tier.batch : tier.batch_from_four_ranks;
  if (asked.most_requests && release.batch_within_requests) {
    const int64_t requests = engine.most_requests.value_or(batch);
    batch = release.batch_follows_requests ? requests : std::min(batch, requests);
  }
  engine.usual_batch = asked.largest_graph.value_or(batch);
  engine.decode_graphs = asked.decode_graphs;
  const bool is_plain = !engine.takes_images && engine.lora_rank == 0 && engine.draft.tokens == 0 &&
                        engine.pipeline_parallel == 1 && engine.expert_replicas == 1;
  if (!asked.prefill_graphs.value_or(release.prefill_graphs && (is_plain || release.prefill_graphs_always))) return;
  const int64_t most = has_mixer(model, Mixer::Kind::latent) ? release.latent_prefill_graph : largest_size;
  if (asked.chunk_tokens != 0) {
    engine.prefill_graph_tokens = asked.largest_prefill_graph.value_or(
        std::min({engine.step_tokens, most, asked.most_tokens.value_or(largest_size)}));
  }
}

// flashinfer_backend.py. Hopper's default backend keeps none.
int64_t workspace_bytes(const Release& release, const Gpu& gpu, const Architecture& model, const SglangAsked& asked) {
  const bool is_hopper = release.has_flash_attention_3 && gpu.compute_capability / 10 == 9;
  if (asked.attention_backend.empty() ? is_hopper : has_word("fa3 fa4 triton torch_native", asked.attention_backend)) {
    return 0;
  }
  return (has_word("qwen2 qwen3", model.type) ? 512 : 384) * MiB;
}

// model_config.py: _get_and_verify_dtype.
DType checkpoint_dtype(const Gpu& gpu, const Architecture& model) {
  if (gpu.compute_capability < 80) return DType::float16;
  if (model.checkpoint_dtype != DType::float32) return model.checkpoint_dtype;
  return model.type.starts_with("gemma") ? DType::bfloat16 : DType::float16;
}

}  // namespace

Sglang sglang_defaults(const Stack& stack, const Gpu& gpu, const Architecture& model, const SglangAsked& asked) {
  const Release release = sglang_release(stack, model.type);
  Sglang engine;
  static_cast<Deployment&>(engine) = asked.deployment;
  engine.dtype = asked.dtype.value_or(checkpoint_dtype(gpu, model));
  engine.state_dtype = asked.state_dtype.value_or(DType::float32);
  engine.card_capacity = gpu.capacity;
  engine.card_in_use = gpu.in_use;
  engine.takes_images = model.vision && (asked.multimodal || !has_word("gemma3 llama4", model.type));
  engine.loads_towers = engine.takes_images || model.type != "llama4";
  engine.habits = release.engine;
  engine.habits.separates_windows &= asked.separates_windows;
  engine.habits.workspace_bytes = workspace_bytes(release, gpu, model, asked);
  if (!asked.caches_prefixes) engine.habits.states_for_request = 1;

  const int64_t replicas = engine.expert_replicas;
  engine.context_tokens = asked.context_tokens.value_or(model.positions);
  if (asked.most_requests || engine.draft.tokens > 0) {
    engine.most_requests = std::max<int64_t>(asked.most_requests.value_or(release.requests_with_draft) / replicas, 1);
  }
  engine.most_tokens = asked.most_tokens;
  engine.host_cache_ratio = asked.host_cache_ratio;
  engine.host_cache_bytes = asked.host_cache_bytes;
  engine.page_tokens = asked.page_tokens;
  engine.window_ratio = asked.window_ratio.value_or(release.window_ratio);
  engine.state_ratio = asked.state_ratio.value_or(engine.state_ratio);
  if (!asked.caches_prefixes) engine.state_slots = engine.most_requests;
  if (asked.state_slots) engine.state_slots = *asked.state_slots / replicas;

  const auto has_card = [&](const CardTier& tier) { return in_gib(gpu.capacity) < tier.below_gib; };
  const CardTier& tier = *std::ranges::find_if(release.tiers, has_card);
  const int64_t chunk = asked.chunk_tokens.value_or(tier.chunk_tokens);
  engine.step_tokens = chunk > 0 ? ceil_div(chunk, replicas) : std::max(asked.prefill_tokens, engine.context_tokens);
  set_up_graphs(engine, release, tier, model, asked);
  engine.fraction =
      asked.fraction.value_or(default_fraction(release, engine, model, chunk > 0 ? chunk : asked.prefill_tokens));
  if (engine.takes_images && !release.weighs_tower) engine.fraction *= release.vision_factor;
  return engine;
}

Gpu with_sglang_collectives(Gpu gpu, const Deployment& deployment) {
  if (deployment.expert_ranks() * deployment.pipeline_parallel == 1) return gpu;
  const bool is_hopper = gpu.nccl.usual >= nvlink_nccl.usual && gpu.compute_capability >= 90;
  const Spread nccl = is_hopper ? hopper_collectives_gib : Spread{gpu.nccl.low, gpu.nccl.usual, gpu.nccl.high};
  // The logs are of eight ranks, so the low end stays that of one plain communicator.
  gpu.context = {gpu.context.low + gpu.nccl.low, gpu.context.usual + nccl.usual, gpu.context.high + nccl.high};
  return gpu;
}

std::string_view sglang_graph_key(const Stack& stack) { return sglang_release(stack, "").graph_key; }

}  // namespace willfit
