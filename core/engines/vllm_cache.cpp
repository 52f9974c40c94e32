#include "engines/vllm_cache.h"

#include <algorithm>
#include <numeric>

namespace willfit {
namespace {

constexpr int64_t convolution_taps = 3;  // in the state of every recurrent layer so far. Each guess adds one
constexpr int64_t mamba_chunk_tokens = 256;

}  // namespace

VllmCache::VllmCache(const Vllm& options, const Architecture& model)
    : options_(options), block_tokens_(options.block_tokens) {
  std::vector<CacheLayer> layers = cache_layers(options, model);
  for (const CacheLayer& layer : draft_cache_layers(options, model)) layers.push_back(layer);
  const bool is_v0 = options.habits.runner == Vllm::Runner::v0;
  if (is_v0) {
    for (const CacheLayer& layer : layers) {
      separate_state_bytes_ += (layer.convolution_bytes + layer.state_bytes) * options.max_sequences;
    }
    std::erase_if(layers, [](const CacheLayer& layer) { return layer.is_recurrent(); });
  }
  const bool has_full_layers = std::ranges::count(layers, 0, &CacheLayer::window) > 0;
  for (CacheLayer& layer : layers) {
    if (is_v0 || (has_full_layers && !options.habits.groups_window_layers)) layer.window = 0;
    auto kind = std::ranges::find(kinds_, layer, &Kind::layer);
    if (kind == kinds_.end()) kind = kinds_.insert(kind, {.layer = layer});
    ++kind->layers;
  }
  const auto needs_own_table = [&](const CacheLayer& layer) {
    return layer.is_recurrent() || layer.window != layers.front().window || layer.compression > 1;
  };
  if (std::ranges::any_of(layers, needs_own_table)) {
    form_groups();
  } else {
    share_one_table(layers);
  }
  block_bytes_ = std::max<int64_t>(std::accumulate(page_bytes_.begin(), page_bytes_.end(), int64_t{0}), 1);
}

// Layers that keep the same tokens are one group, whatever their widths.
void VllmCache::share_one_table(const std::vector<CacheLayer>& layers) {
  for (const CacheLayer& layer : layers) page_bytes_.push_back(checked_product(layer.entry_bytes, block_tokens_));
  kinds_ = {{.layer = layers.empty() ? CacheLayer{.entry_bytes = 1} : layers.front(), .tokens = block_tokens_}};
}

// models/config.py: HybridAttentionMambaModelConfig lengthens the blocks until a page holds a state.
int64_t VllmCache::largest_page() const {
  int64_t entry = 1;
  int64_t state = 1;
  for (const Kind& kind : kinds_) {
    const CacheLayer& layer = kind.layer;
    entry = std::max(entry, layer.entry_bytes);
    state = std::max(state, layer.state_bytes + (layer.convolution_bytes / convolution_taps *
                                                 (convolution_taps + options_.draft.tokens)));
  }
  const bool ends_with_chunks = state > 1 && options_.habits.states == Vllm::States::one_for_each_block;
  return checked_product(entry,
                         round_up(ceil_div(state, entry), ends_with_chunks ? mamba_chunk_tokens : block_tokens_));
}

// A group is as large as the rarest kind, unless all are nearly equal. The last group of each kind is padded.
// Models with compressed layers have a packing of their own, which is taken to waste nothing.
void VllmCache::form_groups() {
  const auto [rarest, commonest] = std::ranges::minmax(kinds_, {}, &Kind::layers);
  const bool are_close =
      static_cast<double>(commonest.layers) < options_.habits.close_groups * static_cast<double>(rarest.layers);
  int64_t group_size = are_close ? commonest.layers : rarest.layers;
  if (std::ranges::any_of(kinds_, [](const Kind& kind) { return kind.layer.compression > 1; })) group_size = 1;
  const int64_t page = largest_page();
  page_bytes_.assign(group_size, page);
  block_tokens_ = options_.max_model_len;
  for (Kind& kind : kinds_) {
    kind.groups = ceil_div(kind.layers, group_size);
    if (kind.layer.is_recurrent()) continue;
    kind.tokens = page / kind.layer.entry_bytes * kind.layer.compression;
    block_tokens_ = std::min(block_tokens_, kind.tokens);
  }
}

// kv_cache_interface.py: max_memory_usage_bytes. A window lags by the steps under way, and may straddle a block.
int64_t VllmCache::blocks_in_group(const Kind& kind, int64_t tokens) const {
  const Vllm::Habits& habits = options_.habits;
  if (kind.layer.is_recurrent()) {
    if (habits.states == Vllm::States::one_for_each_block) return ceil_div(tokens, block_tokens_);
    return (habits.states == Vllm::States::two ? 2 : 1) + options_.draft.tokens;
  }
  if (kind.layer.window == 0) return ceil_div(tokens, kind.tokens);
  const int64_t steps = habits.counts_steps_under_way ? options_.pipeline_parallel + 1 : 1;
  return ceil_div(std::min(kind.layer.window - 1 + (steps * options_.step_tokens()), tokens), kind.tokens) + 1;
}

int64_t VllmCache::blocks_for(int64_t tokens) const {
  int64_t blocks = 0;
  for (const Kind& kind : kinds_) blocks += kind.groups * blocks_in_group(kind, tokens);
  return blocks;
}

// config/compilation.py: whole graphs want a block for the state of every sequence.
int64_t VllmCache::least_blocks() const {
  const bool is_hybrid = std::ranges::any_of(kinds_, [](const Kind& kind) { return kind.layer.is_recurrent(); });
  const bool counts_states =
      is_hybrid && options_.habits.wants_block_for_each_state && options_.graphs && options_.habits.graphs.whole;
  return std::max(blocks_for(options_.max_model_len), counts_states ? options_.max_sequences : 0);
}

int64_t VllmCache::printed_tokens(int64_t blocks) const {
  if (options_.habits.prints_request_tokens) {
    return checked_product(blocks, options_.max_model_len) / blocks_for(options_.max_model_len);
  }
  int64_t groups = 0;
  for (const Kind& kind : kinds_) groups += kind.groups;
  return blocks / groups * block_tokens_;
}

}  // namespace willfit
